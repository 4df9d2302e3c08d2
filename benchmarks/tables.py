"""The accuracy benchmark's tables and plot. A result is a run's last scores, with its data, labels, fold and method."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

ALONE = "labels alone"
Results = Sequence[dict[str, Any]]


def tables(results: Results) -> str:
    """The paper's kind, then the details of each of its cells, in Markdown and in percent."""
    cells = _grouped(results, "data", "method", "labeled")
    amounts = list(dict.fromkeys(amount for *_, amount in cells))
    overview = [["Dataset", "Method", *amounts]]
    for data, method in _grouped(results, "data", "method"):
        row = [_cell(cells[data, method, amount], cells.get((data, ALONE, amount), [])) for amount in amounts]
        overview.append([data, method, *row])
    heads = [
        "Dataset",
        "Labels",
        "Method",
        "AP by fold",
        "P",
        "R",
        "AP50",
        "AP by class",
        "Pseudo P",
        "Pseudo R",
        "Minutes",
    ]
    details = [heads]
    for (data, method, amount), runs in cells.items():
        folds = " / ".join(f"{100 * run['AP']:.1f}" for run in runs)
        classes = ", ".join(
            f"{name} {_mean([run['per_class'] for run in runs], name)}" for name in runs[0]["per_class"]
        )
        means = [_mean(runs, key) for key in ("precision", "recall", "AP50")]
        pseudo = [_mean([run["pseudo"] for run in runs], key) for key in ("precision", "recall")]
        minutes = f"{np.mean([run['seconds'] for run in runs]) / 60:.1f}"
        details.append([data, amount, method, folds, *means, classes, *pseudo, minutes])
    title = f"AP of last.pt: mean ± standard deviation over folds (gain over {ALONE})"
    return f"{title}\n\n{_markdown(overview)}\n{_markdown(details)}"


def plot(file: Path, results: Results) -> None:
    from matplotlib.figure import Figure

    datasets = _grouped(results, "data")
    figure = Figure((5 * len(datasets), 4), layout="constrained")
    for place, ((data,), runs) in enumerate(datasets.items(), 1):
        axes = figure.add_subplot(
            1, len(datasets), place, title=data, xlabel="labelled photos", ylabel="AP", xscale="log"
        )
        for (method,), own in _grouped(runs, "method").items():
            points = [
                (np.mean([run["photos"] for run in each]), *_spread(each)) for each in _grouped(own, "labeled").values()
            ]
            photos, means, deviations = zip(*sorted(points), strict=True)
            axes.errorbar(photos, means, deviations, marker="o", capsize=3, label=method)
        counts = sorted({run["photos"] for run in runs})
        axes.set_xticks(counts, list(map(str, counts)))
        axes.set_xlim(counts[0] / 1.5, counts[-1] * 1.5)  # A lone count gives a logarithmic axis no range.
        axes.minorticks_off()
        axes.set_ylim(bottom=0)
        axes.legend()
    figure.savefig(file, dpi=100)


def _grouped(results: Results, *keys: str) -> dict[tuple[Any, ...], list[dict[str, Any]]]:
    groups = defaultdict(list)
    for result in results:
        groups[tuple(result[key] for key in keys)].append(result)
    return dict(groups)


def _spread(runs: Results) -> tuple[float, float]:
    scores = [100 * run["AP"] for run in runs]
    return float(np.mean(scores)), float(np.std(scores, ddof=1)) if len(scores) > 1 else 0.0


def _cell(runs: Results, alone: Results) -> str:
    mean, deviation = _spread(runs)
    gain = f" ({mean - _spread(alone)[0]:+.1f})" if alone and runs is not alone else ""
    return f"{mean:.1f}{f' ± {deviation:.1f}' * (len(runs) > 1)}{gain}"


def _mean(rows: Results, key: str) -> str:
    values = [row[key] for row in rows if key in row]
    return f"{100 * np.mean(values):.1f}" if values else ""


def _markdown(rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
