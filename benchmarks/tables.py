"""The accuracy benchmark's tables and plot. A result is a run's last scores, with its data, labels, fold and method."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

ALONE = "labels alone"
Results = Sequence[dict[str, Any]]


def tables(results: Results) -> str:
    """Each field's AP by method, then the details of each cell, in Markdown and in percent."""
    cells = grouped(results, "data", "labeled", "method")
    methods = [method for (method,) in grouped(results, "method")]
    fields = list(grouped(results, "data", "labeled"))
    overview = [["Dataset", "Labels", *methods]]
    for data, amount in fields:
        alone = cells.get((data, amount, ALONE), [])
        overview.append([data, amount, *(_cell(cells[data, amount, method], alone) for method in methods)])
    if len(fields) > 1:
        means = {method: np.mean([_spread(cells[(*field, method)])[0] for field in fields]) for method in methods}
        gains = {method: f" ({mean - means[ALONE]:+.1f})" for method, mean in means.items() if ALONE in means}
        gains.pop(ALONE, None)
        overview.append(["Mean", "", *(f"{mean:.1f}{gains.get(method, '')}" for method, mean in means.items())])
    heads = [
        "Dataset",
        "Labels",
        "Method",
        "AP by fold",
        "P",
        "R",
        "AP50",
        "AP by class",
        "Weeds hit at 5% crop hit",
        "Pseudo P",
        "Pseudo R",
        "Minutes",
    ]
    details = [heads]
    for (data, amount, method), runs in cells.items():
        folds = " / ".join(f"{100 * run['AP']:.1f}" for run in runs)
        classes = ", ".join(
            f"{name} {_mean([run['per_class'] for run in runs], name)}" for name in runs[0]["per_class"]
        )
        scores = [_mean(runs, key) for key in ("precision", "recall", "AP50")]
        pseudo = [_mean([run["pseudo"] for run in runs], key) for key in ("precision", "recall")]
        minutes = f"{np.mean([run['seconds'] for run in runs]) / 60:.1f}"
        details.append([data, amount, method, folds, *scores, classes, _mean(runs, "weeds_hit"), *pseudo, minutes])
    title = f"AP of last.pt: mean ± standard deviation over folds (gain over {ALONE})"
    return f"{title}\n\n{markdown(overview)}\n{markdown(details)}"


def plot(file: Path, results: Results) -> None:
    from matplotlib.figure import Figure

    datasets = grouped(results, "data")
    figure = Figure((5 * len(datasets), 4), layout="constrained")
    for place, ((data,), runs) in enumerate(datasets.items(), 1):
        axes = figure.add_subplot(
            1, len(datasets), place, title=data, xlabel="labelled photos", ylabel="AP", xscale="log"
        )
        for (method,), own in grouped(runs, "method").items():
            points = [
                (np.mean([run["photos"] for run in each]), *_spread(each)) for each in grouped(own, "labeled").values()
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


def grouped(results: Results, *keys: str) -> dict[tuple[Any, ...], list[dict[str, Any]]]:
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
    return f"{mean:.1f} ± {deviation:.1f}{gain}" if len(runs) > 1 else f"{mean:.1f}{gain}"


def _mean(rows: Results, key: str) -> str:
    values = [row[key] for row in rows if row.get(key) is not None]
    return f"{100 * np.mean(values):.1f}" if values else ""


def markdown(rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
