"""Accuracy over datasets, amounts of labels, folds and recipes, beside that of the labels alone.

    python -m benchmarks.accuracy --data growingsoy --labeled 5% 10% --recipes default paper
    python -m benchmarks.accuracy --suite fields.yaml --project runs/after --against runs/before

It can be stopped at any time: the same command carries on, and a wider one reuses the runs that it shares.
"""

import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.starts import has_learnt_from, recipe_for, weights_in, with_unseen_start
from benchmarks.suite import ALL, Field, read_suite, verdict
from benchmarks.tables import ALONE, plot, tables
from weedling.utils.cli import COUNT, INDEX, option, run_script
from weedling.utils.console import say
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.runs import is_run
from weedling.utils.errors import UserError
from weedling.utils.files import PACKAGE, read_text, refuse_inside, write_atomic
from weedling.utils.parallel import cores, threaded_map
from weedling.utils.training.recipe import read_recipe

MAX_CROP_HIT = 0.05


@dataclass(frozen=True)
class Options:
    suite: str = option("", "a YAML that lists fields, each with its `data`, `labeled`, `start` and `flags`")
    data: tuple[str, ...] = option((), "dataset YAMLs", nargs="+")
    labeled: tuple[str, ...] = option(
        (ALL,), "shares, counts, or list files with {fold} in their names; `all` is the YAML's own", nargs="+"
    )
    folds: tuple[int, ...] = option((0, 1, 2), "each is also its run's seed", type=INDEX, nargs="+")
    recipes: tuple[str, ...] = option(
        (), "the labels alone are trained with the first (default: the one that suits the weights)", nargs="+"
    )
    flags: str = option("", 'for every run, as in --flags="--imgsz 320 --weights yolov5n.pt"')
    alone_flags: str = option("", "then for the runs on labels alone")
    no_alone: bool = option(False, "leave out the runs on labels alone")
    against: str = option("", "an earlier --project, to judge a change by its results")
    jobs: int = option(1, "runs at a time, which share the cores", type=COUNT)
    project: str = option("runs/accuracy", "folder of the runs, results.json, table.md and accuracy.png")


@dataclass(frozen=True)
class Method:
    name: str  # ALONE, or the recipe's name
    script: str
    recipe: str = ""  # Empty for the one that suits the weights
    flags: str = ""


@dataclass(frozen=True)
class Trial:
    data: str
    labeled: str
    fold: int
    method: str  # Its name
    script: str
    arguments: tuple[str, ...]
    folder: Path


def measure(options: Options) -> list[dict[str, Any]]:
    project, fields = Path(options.project), []
    earlier = json.loads(read_text(Path(options.against) / "results.json")) if options.against else None
    for field in _fields(options):
        dataset = open_dataset(field.data, "--download" in f"{options.flags} {field.flags}")
        refuse_inside(project, dataset.folders, "--project")
        fields.append(with_unseen_start(field, dataset, options.flags))
        if has_learnt_from(weights_in(options.alone_flags), dataset):
            raise UserError(f"The start in --alone-flags learnt from {field.name}, so its score would be too high.")
    threads = {"OMP_NUM_THREADS": str(max(1, cores() // options.jobs))}
    results = list(threaded_map(lambda trial: _result(trial, threads), _trials(options, fields), options.jobs))
    write_atomic(project / "results.json", json.dumps(results, indent=1))
    text = tables(results)
    if earlier is not None:
        text += f"\nAgainst {options.against}\n\n{verdict(results, earlier)}"
    write_atomic(project / "table.md", text)
    plot(project / "accuracy.png", results)
    say(f"\n{text}\nSaved in {project}")
    return results


def _fields(options: Options) -> list[Field]:
    if bool(options.suite) == bool(options.data):
        raise UserError("Give either --suite or --data.")
    if options.suite:
        return read_suite(Path(options.suite))
    return [Field(Path(data).stem, data, labeled) for data in options.data for labeled in options.labeled]


def _methods(options: Options) -> list[Method]:
    methods = [Method(Path(recipe).stem, "train_ssod", recipe) for recipe in options.recipes]
    methods = methods or [Method("default", "train_ssod")]
    if len({method.name for method in methods}) < len(methods):
        raise UserError("Two of --recipes have the same name. Rename one.")
    if options.no_alone:
        return methods
    return [Method(ALONE, "train", methods[0].recipe, options.alone_flags), *methods]


def _trials(options: Options, fields: list[Field]) -> list[Trial]:
    trials, suited_recipe = [], functools.cache(recipe_for)
    for fold, field, method in itertools.product(options.folds, fields, _methods(options)):
        flags = ["--data", field.data]
        if field.labeled != ALL:
            flags += ["--labeled", field.labeled.replace("{fold}", str(fold)), "--fold", str(fold)]
        flags += ["--seed", str(fold), *shlex.split(f"{options.flags} {field.flags} {method.flags}")]
        recipe = method.recipe or suited_recipe(weights_in(shlex.join(flags)))
        # A run is reused only for the same settings, whatever its recipe is called.
        key = json.dumps([method.script, flags, read_recipe(recipe, "default")[0]], sort_keys=True, default=str)
        label = re.sub(r"\W+", "-", f"{field.name} {method.name} fold{fold}")
        folder = Path(options.project) / f"{label}-{hashlib.blake2b(key.encode(), digest_size=4).hexdigest()}"
        amount = Path(field.labeled).name.replace("{fold}", "*")
        trials.append(Trial(field.name, amount, fold, method.name, method.script, (*flags, "--recipe", recipe), folder))
    return trials


def _result(trial: Trial, variables: dict[str, str]) -> dict[str, Any]:
    def call(*arguments: object) -> None:
        environment = os.environ | variables | {"PYTHONPATH": str(PACKAGE)}
        done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"{trial.folder.name} failed: {done.stderr[-600:]}")

    folder, diagnosis = trial.folder, trial.folder / "pseudo_labels.json"
    if not (folder / "summary.json").exists():
        start = (
            *trial.arguments,
            "--noval",
            "--noplots",
            "--project",
            folder.parent,
            "--name",
            folder.name,
            "--exist-ok",
        )
        call(PACKAGE / f"{trial.script}.py", *(("--resume", folder) if is_run(folder) else start))
    if trial.method != ALONE and not diagnosis.exists():
        call("-m", "benchmarks.pseudo_labels", "--run", folder)
    summary = json.loads(read_text(folder / "summary.json"))
    if summary["last"]["AP"] is None:
        raise UserError(f"{trial.data} has no validation photos, so there is nothing to compare.")
    if not (folder / "val" / "metrics.json").exists():
        weights = folder / "weights" / "last.pt"
        call(PACKAGE / "val.py", "--weights", weights, "--noplots", "--project", folder, "--name", "val", "--exist-ok")
    say(f"{folder.name}: {100 * summary['last']['AP']:.1f} AP in {summary['seconds'] / 60:.1f} minutes")
    place = {key: getattr(trial, key) for key in ("data", "labeled", "fold", "method")}
    pseudo = json.loads(read_text(diagnosis)) if diagnosis.exists() else {}
    more = {"photos": summary["labeled"], "seconds": summary["seconds"], "pseudo": pseudo}
    return place | summary["last"] | more | {"weeds_hit": weeds_hit(folder / "val" / "sprayer.json")}


def weeds_hit(sprayer_file: Path) -> float | None:
    """The most weeds that one threshold hits while it hits at most 5% of the crop. None in a field without a crop."""
    if not sprayer_file.exists():
        return None
    curves = json.loads(read_text(sprayer_file))["curves"]
    pairs = list(zip(curves["weeds_hit"], curves["crops_hit"], strict=True))
    if None in pairs[0]:
        return None
    return max((weeds for weeds, crops in pairs if crops <= MAX_CROP_HIT), default=0.0)


if __name__ == "__main__":
    run_script(Options, measure, __doc__)
