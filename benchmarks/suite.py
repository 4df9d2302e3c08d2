"""A suite: the fields that a change to training is judged on, and the verdict."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.tables import Results, grouped, markdown
from weedling.utils.errors import UserError
from weedling.utils.yamls import read_yaml

ALL = "all"  # As an amount of labels: those that the dataset's YAML gives
KEYS = ("data", "labeled", "start", "flags")
NOISE = 1  # In AP. A field whose mean is lower by more than this has fallen.


@dataclass(frozen=True)
class Field:
    name: str
    data: str
    labeled: str = ALL  # A share, a count, or a list file with {fold} in its name
    flags: str = ""
    start: str = ""  # One that was made without this field, to use in place of a start that learnt from it


def read_suite(file: Path) -> list[Field]:
    """Each field is a line `name: {data: ..., labeled: ..., ...}`. Its paths are relative to the file."""
    fields = []
    for name, entry in read_yaml(file, as_text=True).items():
        if not isinstance(entry, dict) or "data" not in entry or entry.keys() - set(KEYS):
            raise UserError(f"{file}: `{name}` should hold `data`, and may hold `labeled`, `start` and `flags`.")
        paths = {key: _beside(file, entry[key]) for key in ("data", "labeled", "start") if key in entry}
        fields.append(Field(name, **(entry | paths)))
    return fields


def _beside(file: Path, value: str) -> str:
    """The path, if the value names files beside the suite. A share, a count or a shipped YAML's name is kept."""
    path = file.parent.absolute() / value
    return str(path) if any(path.parent.glob(path.name.replace("{fold}", "*"))) else value


def verdict(results: Results, earlier: Results) -> str:
    """For each method, the change in each field's AP on the folds that both have, and whether to keep the change."""
    before = {_place(run): run["AP"] for run in earlier}
    shared = [run for run in results if _place(run) in before]
    if not shared:
        raise UserError("--against has no run of these fields, folds and recipes.")
    rows = [["Method", "Change in AP", "Mean", "Verdict"]]
    for (method,), runs in grouped(shared, "method").items():
        changes = {
            f"{data} ({labeled})": 100 * fmean(run["AP"] - before[_place(run)] for run in folds)
            for (data, labeled), folds in grouped(runs, "data", "labeled").items()
        }
        listed = ", ".join(f"{name} {change:+.1f}" for name, change in changes.items())
        rows.append([method, listed, f"{fmean(changes.values()):+.1f}", _decision(changes)])
    return markdown(rows)


def _decision(changes: dict[str, float]) -> str:
    if fallen := [name for name, change in changes.items() if change < -NOISE]:
        return f"reject: {', '.join(fallen)} fell"
    return "keep" if fmean(changes.values()) > 0 else "reject: no gain"


def _place(run: dict[str, object]) -> tuple[object, ...]:
    return run["data"], run["labeled"], run["fold"], run["method"]
