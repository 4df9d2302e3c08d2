"""report.html: one self-contained page on how a run went, and what to do next."""

import base64
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from weedling.utils.data.records import class_counts
from weedling.utils.errors import UserError
from weedling.utils.evaluation.metrics import Evaluation, Mistake
from weedling.utils.files import read_text, write_atomic
from weedling.utils.imaging.decoding import read_image
from weedling.utils.imaging.drawing import draw_boxes
from weedling.utils.parallel import threaded_map
from weedling.utils.training.plan import Plan

SHOWN = 8  # Of each kind of mistake
SIDE = 200
FEW_BOXES = 20
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
h2 { margin-top: 2rem; border-bottom: 1px solid #ccc } li, p, code, figcaption { overflow-wrap: anywhere }
table { border-collapse: collapse } th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #eee }
th:first-child, td:first-child { text-align: left; padding-left: 0 } img { max-width: 100% }
figure { display: inline-block; vertical-align: top; width: 200px; margin: 0 .6rem .6rem 0 }
figcaption { font-size: .8rem }
"""


def write_report(folder: Path, result: dict[str, Any], plan: Plan, evaluation: Evaluation | None) -> None:
    """`result` is what summary.json holds, and `evaluation` is of best.pt. Under --noplots there are no pictures."""
    counts = dict(zip(plan.names, class_counts(plan.split.labeled, len(plan.names)).tolist(), strict=True))
    chart, warnings = folder / "results.png", [*result["data_warnings"], *result["warnings"]]
    sections = {"Result": _result(result), "Classes": _classes(result, counts)}
    file = folder / "report.html"
    if not evaluation and file.exists():  # It is being written again, with the baseline's scores.
        sections |= dict(re.findall("<h2>(Worst .*?)</h2>\n(.*)\n", read_text(file)))
    elif evaluation and not plan.options.noplots:
        misses, alarms = evaluation.mistakes()
        sections["Worst misses"] = _gallery("The largest labelled plants that were not found.", misses)
        sections["Worst false alarms"] = _gallery(
            "The surest boxes that match no label. Some may be plants that the labels lack.", alarms
        )
    if chart.exists() and not plan.options.noplots:
        sections["Scores, pseudo-labels and thresholds over time"] = _image(
            chart.read_bytes(), "png", "Charts of results.csv"
        )
    sections["Warnings"] = _list(warnings) or "<p>None.</p>"
    sections["What to do next"] = _list(_advice(result, counts, folder))
    title = escape(f"Weedling run {folder.name}")
    about = (
        f"{plan.dataset.file}{' (synthetic)' if result['synthetic'] else ''}: {result['labeled']:,} labelled and "
        f"{result['unlabeled']:,} unlabelled images, {result['steps']:,} steps."
    )
    body = "".join(f"<h2>{heading}</h2>\n{content}\n" for heading, content in sections.items())
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    top = f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>\n<h1>{title}</h1>\n<p>{escape(about)}</p>\n'
    write_atomic(file, f"{top}{body}</html>\n")


def _result(result: dict[str, Any]) -> str:
    if result["AP"] is None:
        return "<p>No labelled plant was held out, so there is no estimate of accuracy.</p>"
    baseline = result.get("baseline")
    models = {
        "best.pt": result["best"],
        "last.pt": result["last"],
        "End of burn-in": result["burn_in"],
        "Labels alone": baseline and baseline["last"],
    }
    rows = [
        [name, *(_percent(row[key]) for key in ("AP", "AP50", "precision", "recall"))]
        for name, row in models.items()
        if row
    ]
    notes = [f"In percent, on {result['val']:,} validation images."]
    if interval := result.get("AP_interval"):
        notes.append(
            f"So few give a rough score: best.pt's AP may well be from {_percent(interval[0])} to "
            f"{_percent(interval[1])}."
        )
    if previous := result.get("previous"):
        notes.append(
            f"On the same {previous['images']:,} photos, best.pt has {_percent(previous['best']['AP'])} AP and the "
            f"previous model, {escape(previous['weights'])}, has {_percent(previous['AP'])}."
        )
    if baseline:
        gain = 100 * (result["last"]["AP"] - baseline["last"]["AP"])
        notes.append(
            f"The unlabelled photos {'added' if gain >= 0 else 'cost'} {abs(gain):.1f} AP, comparing the last weights."
        )
    elif result["burn_in"]:
        notes.append("What the unlabelled photos added was not measured.")
    return _table(["Model", "AP", "AP50", "Precision", "Recall"], rows) + f"<p>{' '.join(notes)}</p>"


def _classes(result: dict[str, Any], counts: dict[str, int]) -> str:
    scores = {"AP": result["best"].get("per_class", {})}
    if baseline := result.get("baseline"):
        scores["AP, labels alone"] = baseline["last"].get("per_class", {})
    rows = [
        [name, str(count), *(_percent(each.get(name)) for each in scores.values())] for name, count in counts.items()
    ]
    return _table(["Class", "Labelled boxes", *scores], rows)


def _advice(result: dict[str, Any], counts: dict[str, int], folder: Path) -> list[str]:
    weights, advice = folder / "weights" / "best.pt", []
    if result["AP"] is None:
        advice.append(
            "Label some photos of another field or day, and name them as `val`, to learn how good the model is."
        )
    elif result.get("baseline", result)["AP"] > result["AP"]:
        weights = folder / "baseline" / "weights" / "best.pt"
        advice.append(
            f"The labels alone scored higher, so use {weights}. Are the unlabelled photos of the same plants?"
        )
    elif result["burn_in"] and "baseline" not in result:
        advice.append("Train with --baseline to measure what the unlabelled photos add.")
    if rare := [name for name, count in counts.items() if count < FEW_BOXES]:
        advice.append(f"Label more of {', '.join(rare[:12])}: each has fewer than {FEW_BOXES} boxes.")
    advice.append(f"Choose the next photos to label: python pick.py --source photos/ --weights {weights}")
    if result["AP"] is not None:
        advice.append(f"Set the sprayer's thresholds: python val.py --weights {weights} --target-recall 0.9")
    return [*advice, f"Export it: python export.py --weights {weights} --include onnx"]


def _gallery(about: str, mistakes: Sequence[Mistake]) -> str:
    return f"<p>{about}</p>{''.join(threaded_map(_figure, mistakes[:SHOWN]))}" if mistakes else "<p>None.</p>"


def _figure(mistake: Mistake) -> str:
    span = (mistake.box[2:] - mistake.box[:2]).max()
    try:
        pixels = read_image(mistake.photo, (round(SIDE / max(span, 0.05)),) * 2).pixels
    except UserError:
        return ""
    box = mistake.box * (pixels.shape[1::-1] * 2)
    reach = max((box[2:] - box[:2]).max() * 0.75, 16)
    corner, zoom = (box[:2] + box[2:]) / 2 - reach, SIDE / (2 * reach)
    view = cv2.warpAffine(
        pixels, np.column_stack([zoom * np.eye(2), -zoom * corner]), (SIDE, SIDE), borderValue=(235,) * 3
    )
    view = draw_boxes(view, zoom * (box - np.tile(corner, 2))[None], np.array([mistake.kind]), [""], 2)
    data = cv2.imencode(".jpg", view[..., ::-1])[1].tobytes()
    caption = f"<figcaption>{escape(mistake.text)}<br>{escape(mistake.photo.name)}</figcaption>"
    return f"<figure>{_image(data, 'jpeg', mistake.text)}{caption}</figure>"


def _image(data: bytes, kind: str, about: str) -> str:
    return f'<img alt="{escape(about)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, part in (("th", [heads]), ("td", rows))
        for row in part
    ]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _list(items: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{100 * value:.1f}"
