"""From options to everything that a run needs decided, and back again for --resume."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from weedling.models.checkpoint import load_model
from weedling.models.metadata import TrainingNotes
from weedling.models.releases import find_weights
from weedling.models.yolo import DEFAULT_CONFIG, Model, has_timm_backbone, read_config
from weedling.utils.console import say
from weedling.utils.data.audit import photo_side, plant_sizes
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.records import ONE_CLASS, as_one_class, class_counts
from weedling.utils.data.runs import is_run
from weedling.utils.data.splits.kept import EarlierRuns
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.photo_sets import run_photos
from weedling.utils.data.splits.split import Split, saved_split, split_dataset
from weedling.utils.data.synthetic import demo_field
from weedling.utils.devices import training_dtype
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.inference.class_choices import crop_classes
from weedling.utils.settings import parse_settings
from weedling.utils.training.objective import Supervised
from weedling.utils.training.options import TrainOptions, script_of
from weedling.utils.training.recipe import Recipe, read_recipe
from weedling.utils.training.sizing import STEP, TILE_INPUT, WORTH_WINDOWS, choose_sizing
from weedling.utils.training.starting_model import TIMM_WEIGHTS
from weedling.utils.yamls import read_yaml

DEMO = {"weights": "", "imgsz": 128, "labeled": "10%", "recipe": "demo"}
YOLOV5_IMGSZ = 640  # In a checkpoint from elsewhere, this says nothing of the plants.
BATCH_SIZES = (16, 8, 4)  # The usual one, and those that a CPU takes for large windows
USUAL_STEP_PIXELS = BATCH_SIZES[0] * 256**2
BF16_SPEED = 2  # Of a CPU that has instructions for it, against FP32


@dataclass(frozen=True)
class Plan:
    options: TrainOptions  # With every default filled in
    recipe: Recipe
    dataset: Dataset
    split: Split
    findings: Sequence[str] = ()  # Warnings about the data

    @property
    def names(self) -> tuple[str, ...]:
        return ONE_CLASS if self.options.single_cls else self.dataset.names

    @property
    def crops(self) -> tuple[str, ...] | None:
        """The classes that are not to be sprayed, or None if that is unknown."""
        return None if self.options.single_cls else crop_classes(self.names, self.dataset.spec.crops)

    @property
    def seen_side(self) -> int:
        """A whole photo's long side at the base scale of the network's input."""
        assert self.options.imgsz
        tile = self.options.tile
        return (
            round(self.options.imgsz * (photo_side(self.split.labeled) or tile) / tile) if tile else self.options.imgsz
        )

    @property
    def window(self) -> int:
        """The side of the images that are trained on, at the base scale."""
        assert self.options.imgsz
        return min(self.options.window or self.options.imgsz, self.options.imgsz)

    @property
    def batch_size(self) -> int:
        """Once `with_length` has settled it."""
        assert self.options.batch_size
        return self.options.batch_size

    @property
    def uses_windows(self) -> bool:
        return bool(self.options.tile) or self.window < WORTH_WINDOWS * (self.options.imgsz or 0)

    @property
    def windows_per_photo(self) -> float:
        return max(1, (self.seen_side / self.window) ** 2) if self.uses_windows else 1

    def epoch_steps(self, method: type[Supervised], batch_size: int) -> float:
        """The steps in which about as much ground is seen as the photos show, were they square."""
        return self.windows_per_photo * method.epoch_steps(self.split, batch_size)

    @property
    def notes(self) -> TrainingNotes:
        """What the model is to remember of its training."""
        side = photo_side(self.split.labeled)
        sizes = np.sqrt(plant_sizes(self.split.labeled, side or 0).prod(1))
        return TrainingNotes(
            tile=self.options.tile or side,
            tiled=bool(self.options.tile),
            crops=self.crops,
            plant_sizes=tuple(np.percentile(sizes, (10, 50, 90)).round(1).tolist()) if len(sizes) else None,
            window=self.window if self.uses_windows else None,
            box_voting=self.recipe.box_voting,
            photos=self.split.photos.note(),
        )

    def save(self, folder: Path) -> None:
        """opt.yaml comes last, since it marks a run that can be resumed."""
        self.split.save(folder)
        for name, settings in (("hyp.yaml", self.recipe), ("opt.yaml", self.options)):
            write_atomic(
                folder / name, yaml.safe_dump(dataclasses.asdict(settings), sort_keys=False, allow_unicode=True)
            )


def make_plan(options: TrainOptions, method: type[Supervised]) -> Plan:
    _check_options(options)
    start = None
    if options.weights and options.weights != TIMM_WEIGHTS:
        options = replace(options, weights=str(find_weights(options.weights).absolute()))
        start = load_model(Path(options.weights or ""))
    base = base_recipe(start)
    options = _with_defaults(options, start, base)
    recipe = _recipe(options, method, base)
    if options.tile == 0:
        options = replace(options, tile=(options.imgsz or 0) * max(recipe.scales))
    if start:
        earlier = EarlierRuns.of(options.project, options.weights or "", start.notes.photos)
    else:
        earlier = EarlierRuns.of(options.project, "", None)
    dataset = open_dataset(options.data or str(demo_field()), options.download, earlier=earlier)
    split = _relabelled(split_dataset(dataset, options.labeled, options.fold, method.uses_unlabeled), options)
    if not class_counts(split.labeled, len(dataset.names)).any():
        raise UserError(f"The {len(split.labeled)} labelled photos hold no box. Label more, or try another --fold.")
    if not (dataset.own_split or class_counts(split.val, len(dataset.names)).any()):
        raise UserError(f"{dataset.file}: the validation photos hold no labelled box, so nothing can be scored.")
    plan = Plan(replace(options, data=str(dataset.file), scales=recipe.scales), recipe, dataset, split)
    return plan if options.imgsz else _with_chosen_sizing(plan)


def base_recipe(start: Model | None) -> str:
    """A network on a timm backbone goes on with the default recipe's Muon: SGD adapts it to new photos slowly."""
    if start is None:
        return "default"
    return "from-start" if start.notes.is_start or has_timm_backbone(start.config) else "finetune"


def _with_chosen_sizing(plan: Plan) -> Plan:
    side = photo_side(plan.split.labeled)
    sizes = plant_sizes(plan.split.labeled, side or 0)
    if not side or not len(sizes):
        raise UserError(f"None of the labelled photos with plants can be read, such as {plan.split.labeled[0].image}.")
    sizing = choose_sizing(sizes, side, may_tile=not plan.options.no_tile, window=plan.options.window)
    say(sizing.reason)
    options = replace(plan.options, imgsz=sizing.imgsz, tile=sizing.tile, window=sizing.window)
    return replace(plan, options=options)


def _check_options(options: TrainOptions) -> None:
    lengths = [name for name in ("steps", "epochs", "minutes") if getattr(options, name) is not None]
    if len(lengths) > 1:
        raise UserError(f"--{lengths[0]} and --{lengths[1]} both set the length. Give one of them.")
    if options.no_tile and options.tile is not None:
        raise UserError("Give --tile or --no-tile, not both.")
    if options.window and (options.window % STEP or options.window < 2 * STEP):
        raise UserError(f"--window must be a multiple of {STEP}, and at least {2 * STEP}.")
    if options.batch_size == 0:
        raise UserError("--batch-size is a number of images, or -1 to fit the GPU's memory.")


def _with_defaults(options: TrainOptions, start: Model | None, recipe: str) -> TrainOptions:
    """The options that were left out are the demo's, or else the starting checkpoint's, or else the usual ones."""
    has_published_backbone = has_timm_backbone(read_config(options.cfg or DEFAULT_CONFIG))
    defaults: dict[str, Any] = {
        "weights": TIMM_WEIGHTS if has_published_backbone else "",
        "recipe": recipe,
    }
    if options.tile is not None:
        defaults["imgsz"] = TILE_INPUT
    if start and not start.notes.is_start:
        if start.notes.tile or start.imgsz != YOLOV5_IMGSZ:
            defaults["imgsz"] = start.imgsz
        if options.imgsz is None:  # A whole photo is a window too, so that a CPU's limit on the length holds.
            defaults["window"] = start.notes.window or (defaults.get("imgsz") if options.tile is None else None)
        if len(start.scales) > 1:  # A recipe may add scales to a plain model, but takes none away.
            defaults["scales"] = start.scales
        if start.notes.tiled and not options.no_tile:
            defaults["tile"] = start.notes.tile
    if not options.data:
        defaults |= DEMO
    options = replace(options, **{key: value for key, value in defaults.items() if getattr(options, key) is None})
    if Path(options.cfg).is_file():
        return replace(options, cfg=str(Path(options.cfg).absolute()))
    if options.recipe == "demo" and not (options.cfg or options.weights):
        return replace(options, cfg="yolov5n")
    return options


def with_length(plan: Plan, method: type[Supervised], batch_size: int | None, device: torch.device) -> Plan:
    """With its batch size settled, and with `steps`, unless it runs for `minutes`."""
    length = plan.recipe.length
    is_capped = bool(plan.options.window and length.cpu_steps and device.type == "cpu")
    image_work = (plan.window * max(plan.recipe.scales)) ** 2 / USUAL_STEP_PIXELS  # In usual steps
    if batch_size is None:  # Fewer images a step, sooner than under half of the steps
        batch_size = next((size for size in BATCH_SIZES if not is_capped or size * image_work <= 2), BATCH_SIZES[-1])
    options = replace(plan.options, batch_size=batch_size)
    method.check(plan.split, batch_size)
    if options.steps or options.minutes:
        return replace(plan, options=options)
    epoch_steps = plan.epoch_steps(method, batch_size)
    if options.epochs:
        return replace(plan, options=replace(options, steps=math.ceil(options.epochs * epoch_steps)))
    if options.window:  # Small windows would make the recipe's epochs many times as long.
        epoch_steps = method.epoch_steps(plan.split, batch_size)
    steps = max(1, length.min_steps, min(math.ceil(length.epochs * epoch_steps), length.max_steps))
    if is_capped:
        usual = length.cpu_steps * (1 if training_dtype(device, options.precision) == torch.float32 else BF16_SPEED)
        steps = min(steps, max(round(usual / (batch_size * image_work)), usual // 2))
    return replace(plan, options=replace(options, steps=steps))


def find_run(options: TrainOptions) -> Path:
    """The folder that --resume means: the one named, the one that holds a named checkpoint, or the latest."""
    if options.resume:
        given = Path(options.resume).expanduser()
        candidates = [folder / "opt.yaml" for folder in (given.parent.parent if given.suffix == ".pt" else given,)]
    else:
        candidates = list(Path(options.project).expanduser().glob("*/opt.yaml"))
    runs = [file.parent for file in candidates if is_run(file.parent)]
    if not runs:
        raise UserError(
            f"There is no run to resume in {options.resume or options.project}. Give --resume a run's folder."
        )
    return max(runs, key=lambda folder: max(path.stat().st_mtime_ns for path in folder.iterdir()))


def saved_plan(folder: Path, given: TrainOptions, method: type[Supervised]) -> Plan:
    """A run's own options, recipe and photos. Only --device and --workers are taken from the command line."""
    values: dict[str, Any] = {
        key: tuple(v) if isinstance(v, list) else v for key, v in read_yaml(folder / "opt.yaml").items()
    }
    if (script := script_of(values)) != given.script:
        raise UserError(f"{folder} is a run of {script}.py. Resume it with that.")
    known = {field.name for field in dataclasses.fields(given)}
    options = type(given)(**{key: value for key, value in values.items() if key in known})
    options = replace(options, device=given.device or options.device, workers=given.workers)
    recipe = parse_settings(method.recipe_type, read_yaml(folder / "hyp.yaml"), folder / "hyp.yaml")
    last = folder / "weights" / "last.pt"
    names = load_model(last).names if last.exists() and not options.single_cls else ()  # For a YAML that has none
    dataset = open_dataset(options.data, names=names, earlier=EarlierRuns(folder.parent, photos=run_photos(folder)))
    return Plan(options, recipe, dataset, _relabelled(saved_split(dataset, folder), options))


def labels_alone(recipe: Recipe) -> Recipe:
    """A recipe without its semi-supervised part."""
    return Recipe(**{field.name: getattr(recipe, field.name) for field in dataclasses.fields(Recipe)})


def _recipe(options: TrainOptions, method: type[Supervised], base: str) -> Recipe:
    values, file = read_recipe(options.recipe or base, base)
    if method.recipe_type is Recipe:
        values.pop("ssod", None)
    elif "ssod" not in values:
        raise UserError(f"{file} has no `ssod` section. Use train.py for labels alone, or leave --recipe out.")
    recipe = parse_settings(method.recipe_type, values, file)
    optimiser = recipe.optimiser
    if options.optimizer and (options.optimizer == "SGD") != (optimiser.name == "SGD"):  # Rates don't carry over.
        lr0, decay = (0.01, 0.0005) if options.optimizer == "SGD" else (0.0005, 0.05)
        optimiser = replace(optimiser, lr0=lr0, weight_decay=decay)
    if options.optimizer == "Adam":  # Its decay is added to the gradient, as SGD's is.
        optimiser = replace(optimiser, weight_decay=min(optimiser.weight_decay, 0.0005))
    optimiser = replace(optimiser, name=options.optimizer or optimiser.name, cosine=options.cos_lr or optimiser.cosine)  # type: ignore[arg-type]
    return replace(recipe, optimiser=optimiser, scales=options.scales or recipe.scales)


def _relabelled(split: Split, options: TrainOptions) -> Split:
    if not options.single_cls:
        return split
    return replace(split, labeled=as_one_class(split.labeled), val=as_one_class(split.val))
