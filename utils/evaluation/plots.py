"""Charts of a run and of an evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from weedling.utils.evaluation.metrics import CONFIDENCES, Evaluation
from weedling.utils.imaging.decoding import read_image
from weedling.utils.imaging.drawing import captions, save_sheet, sheet_cell
from weedling.utils.imaging.figures import save_figure

MAX_LEGEND_ENTRIES = 20


def plot_evaluation(folder: Path, evaluation: Evaluation, title: str = "") -> None:
    """The four curves, the confusion matrix, and some photos with their labels and with the detections."""
    present = np.flatnonzero(evaluation.instances)
    names = [evaluation.names[index] for index in present.tolist()]
    with rc_context({"text.parse_math": False}):
        at_recall = evaluation.precision_at_recall[0].T[present]
        _curves(folder / "PR_curve.png", np.linspace(0, 1, 101), at_recall, names, "recall", "precision", title)
        for letter, name in (("P", "precision"), ("R", "recall"), ("F1", "F1")):
            lines = evaluation.curves[name][present]
            _curves(folder / f"{letter}_curve.png", CONFIDENCES, lines, names, "confidence", name, title)
        _confusion(folder / "confusion_matrix.png", evaluation.confusion(), [*evaluation.names, "background"], title)
    labelled, detected = [], []
    for index in np.unique(np.linspace(0, len(evaluation.records) - 1, 16).astype(int)):
        record, found = evaluation.records[index], evaluation.detections[index]
        pixels, found = read_image(record.image, (384, 384)).pixels, found[found.scores >= 0.25]
        labelled.append(sheet_cell(pixels, record.boxes, record.classes, captions(evaluation.names, record.classes)))
        texts = captions(evaluation.names, found.classes, found.scores)
        detected.append(sheet_cell(pixels, found.boxes / (found.size * 2), found.classes, texts))
    save_sheet(folder / "val_batch0_labels.jpg", labelled)
    save_sheet(folder / "val_batch0_pred.jpg", detected)


def plot_results(file: Path, rows: Sequence[dict[str, float]], title: str = "") -> None:
    """The columns of results.csv over the steps."""
    panels = {
        "labelled loss": "train/",
        "validation loss": "val/",
        "validation scores": "metrics/",
        "unlabelled loss": "unlabeled/",
        "pseudo-boxes a photo": "pseudo/per_image/",
        "thresholds": "tau",
    }
    keys = list(dict.fromkeys(key for row in rows for key in row))
    shown = {panel: found for panel, prefix in panels.items() if (found := [k for k in keys if k.startswith(prefix)])}
    with rc_context({"text.parse_math": False}):
        figure = Figure((13, 3.8 * -(-len(shown) // 3)))
        for place, (panel, columns) in enumerate(shown.items(), 1):
            axes = figure.add_subplot(-(-len(shown) // 3), 3, place, title=panel, xlabel="step")
            lines = [
                axes.plot([r["step"] for r in rows], [r.get(key, np.nan) for r in rows], ".-")[0] for key in columns
            ]
            if len(columns) <= MAX_LEGEND_ENTRIES:
                axes.legend(
                    lines,
                    [key if panel == "thresholds" else key.removeprefix(panels[panel]) for key in columns],
                    fontsize=8,
                )
            axes.set_ylim(bottom=0)
        figure.suptitle(title)
        figure.subplots_adjust(0.05, 0.5 / figure.get_figheight(), 0.98, 1 - 0.6 / figure.get_figheight(), 0.2, 0.3)
        save_figure(figure, file)


def plot_sprayer(file: Path, curves: dict[str, list[Any]], figures: dict[str, Any], title: str = "") -> None:
    """Weeds hit, crop plants hit and ground sprayed, when all weeds have one threshold. Dotted lines mark the point."""
    figure = Figure((8, 5))
    axes = figure.add_axes(
        (0.08, 0.1, 0.64, 0.82), xlabel="confidence", ylabel="share", xlim=(0, 1), ylim=(0, 1.01), title=title
    )
    shown = [
        key for key in sorted(curves, key=lambda key: "/" in key) if key != "confidence" and curves[key][0] is not None
    ]
    with rc_context({"text.parse_math": False}):
        lines = [
            axes.plot(
                curves["confidence"], curves[key], "--" if "/" in key else "-", linewidth=1 if "/" in key else 2.5
            )[0]
            for key in shown
        ]
        for threshold in {row["threshold"] for row in figures["per_class"].values()} - {None}:
            axes.axvline(threshold, color="grey", linestyle=":")
        if figures["crops_hit"] is not None:
            axes.axhline(figures["max_crop_hit"], color="grey", linestyle=":")
        labels = [f"{key[4:]} hit" if "/" in key else key.replace("_", " ") for key in shown]
        axes.legend(
            lines[:MAX_LEGEND_ENTRIES],
            labels[:MAX_LEGEND_ENTRIES],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=8,
        )
        save_figure(figure, file)


def _curves(file: Path, x: np.ndarray, lines: np.ndarray, names: list[str], across: str, up: str, title: str) -> None:
    figure = Figure((8, 5))
    axes = figure.add_axes((0.08, 0.1, 0.64, 0.82), xlabel=across, ylabel=up, xlim=(0, 1), ylim=(0, 1.01), title=title)
    if names:
        drawn = [*axes.plot(x, lines.T, linewidth=1), *axes.plot(x, lines.mean(0), "k", linewidth=2.5)]
        first = 0 if len(names) <= MAX_LEGEND_ENTRIES else len(names)
        axes.legend(drawn[first:], [*names[first:], "all classes"], loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    save_figure(figure, file)


def _confusion(file: Path, matrix: np.ndarray, names: list[str], title: str) -> None:
    side = min(5.5 + len(names) / 6, 16)
    figure = Figure((side, side))
    margin = min(0.7 + 0.07 * max(map(len, names)), side / 2) / side
    axes = figure.add_axes(
        (margin, margin, 0.95 - margin, 0.92 - margin), xlabel="true", ylabel="predicted", title=title
    )
    shares = matrix / np.maximum(matrix.sum(0), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    if len(names) <= 30:
        for row, column in zip(*np.nonzero(matrix), strict=True):
            shade = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=shade, fontsize=8)
    save_figure(figure, file)
