"""A pretraining run, from options to start.pt."""

import dataclasses
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch
import yaml

from weedling.models.checkpoint import load_checkpoint, save_checkpoint
from weedling.models.metadata import TrainingNotes
from weedling.models.transfer import transfer
from weedling.models.yolo import Model
from weedling.utils.batches.store import PhotoStore
from weedling.utils.console import command, say
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.records import ONE_CLASS
from weedling.utils.devices import reusing_memory, select_device
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, write_atomic
from weedling.utils.pretraining.options import PretrainOptions
from weedling.utils.pretraining.pool import FieldPhoto, pool
from weedling.utils.pretraining.scenes import Scenes
from weedling.utils.settings import parse_settings
from weedling.utils.training.folder import locked
from weedling.utils.training.objective import Supervised
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.plan import Plan
from weedling.utils.training.recipe import Recipe, read_recipe
from weedling.utils.training.run import Run, build_loop
from weedling.utils.training.schedule import RunClock
from weedling.utils.training.starting_model import TIMM_WEIGHTS, starting_model
from weedling.utils.yamls import read_yaml

OPTIONS_FILE, RECIPE_FILE, START_FILE = "options.yaml", "hyp.yaml", "start.pt"


class Pretraining(Supervised):
    """Labels alone, in scenes."""

    def labelled_stores(self) -> tuple[PhotoStore, PhotoStore]:
        scenes = Scenes(cast(list[FieldPhoto], self.setup.split.labeled), self.setup.loading)
        self.stores.append(scenes)
        return scenes, scenes


def pretrain(options: PretrainOptions) -> Path:
    folder = None if options.resume is None else _find_run(options)
    if folder:
        options = _saved_options(folder, options)
    device = select_device(options.device)
    plan, options, protected = _plan(options)
    last = folder and folder / "weights" / "last.pt"
    model, state = load_checkpoint(last) if last and last.exists() else (_new_model(plan), None)
    if model.notes.photos != plan.split.photos.note():
        raise UserError(f"The datasets' photos have changed since {folder} began. Put them back, or start a new run.")
    if not folder:
        folder = new_run_folder(options.project, options.name, False, protected)
        for name, settings in ((RECIPE_FILE, plan.recipe), (OPTIONS_FILE, options)):
            write_atomic(folder / name, yaml.safe_dump(dataclasses.asdict(settings), allow_unicode=True))
    with locked(folder):
        loop = build_loop(Run(plan, Pretraining, folder, device), RunClock(options.steps, None), model)
        if state:
            loop.restore(state)
            say(f"Resuming {folder} at step {loop.clock.step}.")
        try:
            with reusing_memory():
                loop.run()
        except (KeyboardInterrupt, SystemExit):
            say(f"Stopped. To continue: {command('pretrain', '--resume', folder)}")
            raise
        finally:
            loop.objective.labelled_store.close()
        save_checkpoint(folder / START_FILE, as_start(loop.average.model))
    say(f"Saved the start. Train from it with: {command('train_ssod', '--weights', folder / START_FILE)} --data ...")
    return folder / START_FILE


def as_start(model: Model) -> Model:
    """With the one class `plant`, and in half precision. Its pyramid's coarse level is of the training size."""
    start = Model(model.config, ONE_CLASS, model.scales, 2 * model.imgsz)
    transfer(model, start)
    start.notes = TrainingNotes(photos=model.notes.photos, is_start=True)
    return start.half()


def _plan(options: PretrainOptions) -> tuple[Plan, PretrainOptions, frozenset[Path]]:
    """Also the options with absolute paths, and the datasets' folders."""
    if not options.data:
        raise UserError("Give --data the YAMLs of the datasets to learn from.")
    recipe = parse_settings(Recipe, *read_recipe(options.recipe, "pretrain"))
    datasets = [open_dataset(name, options.download) for name in options.data]
    names, split = pool(datasets)
    training = TrainOptions(
        weights=TIMM_WEIGHTS,
        cfg=options.cfg,
        imgsz=options.window,
        batch_size=options.batch_size,
        seed=options.seed,
        workers=options.workers,
        noplots=options.noplots,
    )
    plan = Plan(training, recipe, replace(datasets[0], names=names), split)
    cfg = str(Path(options.cfg).absolute()) if Path(options.cfg).is_file() else options.cfg
    options = replace(options, cfg=cfg, data=tuple(str(dataset.file) for dataset in datasets))
    return plan, options, frozenset().union(*(dataset.folders for dataset in datasets))


def _new_model(plan: Plan) -> Model:
    assert plan.options.imgsz
    torch.manual_seed(plan.options.seed)
    model = starting_model(TIMM_WEIGHTS, plan.options.cfg, plan.names, plan.recipe.scales, plan.options.imgsz)
    model.notes = TrainingNotes(photos=plan.split.photos.note())
    return model


def _find_run(options: PretrainOptions) -> Path:
    place, pattern = (options.resume, OPTIONS_FILE) if options.resume else (options.project, f"*/{OPTIONS_FILE}")
    if not (files := list(Path(place).expanduser().glob(pattern))):
        raise UserError(f"There is no pretraining run to resume in {place}. Give --resume a run's folder.")
    return max(files, key=lambda file: file.stat().st_mtime_ns).parent


def _saved_options(folder: Path, given: PretrainOptions) -> PretrainOptions:
    """Only --device and --workers are taken from the command line, and --data if the datasets have moved."""
    saved = read_yaml(folder / OPTIONS_FILE)
    kept = {key: saved[key] for key in ("cfg", "window", "steps", "batch_size", "seed", "noplots")}
    data, device = given.data or tuple(saved["data"]), given.device or saved["device"]
    return replace(given, data=data, device=device, recipe=str(folder / RECIPE_FILE), **kept)
