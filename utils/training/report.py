"""report.html: one self-contained page on how a run went, and what to do next."""

import base64
import sys
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from weedling.utils.console import command
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.errors import UserError
from weedling.utils.evaluation.metrics import Evaluation, Mistake
from weedling.utils.evaluation.ordering import weeds_first
from weedling.utils.files import write_atomic
from weedling.utils.imaging.decoding import read_image
from weedling.utils.imaging.drawing import colour, draw_boxes
from weedling.utils.inference.detections import Detections
from weedling.utils.parallel import evenly_spaced, threaded_map
from weedling.utils.training.advice import next_steps
from weedling.utils.training.plan import Plan
from weedling.utils.training.scorecard import Scorecard, scorecard

SHOWN = 8  # Of each kind of mistake
SIDE = 200
WHOLE_PHOTOS, WHOLE_SIDE = 4, 720
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
h2 { margin-top: 2rem; border-bottom: 1px solid #ccc } li, p, code, figcaption { overflow-wrap: anywhere }
table { border-collapse: collapse } th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #eee }
th:first-child, td:first-child { text-align: left; padding-left: 0 } img { max-width: 100% }
figure { display: inline-block; vertical-align: top; width: 200px; margin: 0 .6rem .6rem 0 }
figcaption { font-size: .8rem } figure.whole { width: 100% } .whole img { width: 49%; margin-right: .5% }
.swatch { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em }
.warning { background: #fff3cd; padding: .5rem .8rem } li code { display: block; background: #f3f3f3; padding: .2rem }
"""


def write_report(folder: Path, result: dict[str, Any], plan: Plan, evaluation: Evaluation | None) -> None:
    """`result` is what summary.json holds, and `evaluation` is of best.pt. Under --noplots there are no pictures.

    The page may be passed on, so it holds no absolute path.
    """
    sections = {"Result": _result(scorecard(result, plan)), "What to do next": _next_steps(result, plan, folder)}
    if evaluation and not plan.options.noplots:
        misses, alarms = evaluation.mistakes()
        sections["Validation photos"] = _whole_photos(evaluation, plan.crops)
        sections["Worst misses"] = _gallery("The largest labelled plants that were not found.", misses)
        sections["Worst false alarms"] = _gallery(
            "The surest boxes that match no label. Some may be plants that the labels lack.", alarms
        )
    if (chart := folder / "results.png").exists() and not plan.options.noplots:
        sections["Training over time"] = _image(chart.read_bytes(), "png", "Charts of results.csv")
    title = escape(f"Weedling run {folder.name}")
    about = (
        f"{plan.dataset.file.name}{' (synthetic)' if result['synthetic'] else ''}: {result['labeled']:,} labelled and "
        f"{result['unlabeled']:,} unlabelled images, {result['steps']:,} steps."
    )
    body = "".join(f"<h2>{heading}</h2>\n{content}\n" for heading, content in sections.items())
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    top = f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>\n<h1>{title}</h1>\n<p>{escape(about)}</p>\n'
    write_atomic(folder / "report.html", f"{top}{body}</html>\n")


def _result(card: Scorecard) -> str:
    parts = [f"<p>{escape(card.caption)}</p>"]
    if card.table:
        parts += [_table(card.table[0], card.table[1:]), f"<p>{escape(' '.join(card.notes))}</p>"]
    if card.sprayer:
        parts += [f"<p>{escape(card.sprayer[0])}</p>", _list([escape(line.strip()) for line in card.sprayer[1:]])]
    return "".join([*parts, *(f'<p class="warning">{escape(warning)}</p>' for warning in card.warnings)])


def _next_steps(result: dict[str, Any], plan: Plan, folder: Path) -> str:
    """Paths start from the working folder if the run is inside that, and otherwise from the run's own."""
    inside = folder.resolve().is_relative_to(Path.cwd())
    installed = not inside or Path(sys.argv[0]).is_absolute()
    items = [
        escape(advice.text)
        + (f"<code>{escape(command(*advice.command, installed=installed))}</code>" if advice.command else "")
        for advice in next_steps(result, plan, folder.resolve().relative_to(Path.cwd()) if inside else Path())
    ]
    place = "in which training was started" if inside else "that holds this report"
    return f"{_list(items)}<p>Run the commands in the folder {place}.</p>"


def _whole_photos(evaluation: Evaluation, crops: Sequence[str] | None) -> str:
    names, confidence = evaluation.names, evaluation.figures["confidence"]
    legend = "".join(
        f'<span class="swatch" style="background: rgb{colour(names.index(name))}"></span>{escape(name)}'
        for name in weeds_first(names, crops)
    )
    pairs = evenly_spaced(list(zip(evaluation.records, evaluation.detections, strict=True)), WHOLE_PHOTOS)
    figures = threaded_map(lambda pair: _photo_pair(*pair, confidence), pairs)
    return (
        f"<p>The labels are on the left. On the right are best.pt's boxes with a score of at least {confidence:.2f}, "
        f"which best balances misses and false alarms.</p><p>{legend}</p>{''.join(figures)}"
    )


def _photo_pair(record: LabelledPhoto, found: Detections, confidence: float) -> str:
    try:
        pixels = read_image(record.image, (WHOLE_SIDE, WHOLE_SIDE)).pixels
    except UserError:
        return ""
    size = [max(1, round(side * WHOLE_SIDE / max(pixels.shape[:2]))) for side in pixels.shape[1::-1]]
    pixels, found = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), found[found.scores >= confidence]
    halves = {"Labels": (record.boxes, record.classes), "Predictions": (found.boxes / (found.size * 2), found.classes)}
    images = "".join(
        _jpeg(draw_boxes(pixels, fractions * (size * 2), classes, [""] * len(classes), 2), about)
        for about, (fractions, classes) in halves.items()
    )
    return f'<figure class="whole">{images}<figcaption>{escape(record.image.name)}</figcaption></figure>'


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
    view = draw_boxes(view, zoom * (box - np.tile(corner, 2))[None], np.array([mistake.class_index]), [""], 2)
    caption = f"<figcaption>{escape(mistake.text)}<br>{escape(mistake.photo.name)}</figcaption>"
    return f"<figure>{_jpeg(view, mistake.text)}{caption}</figure>"


def _jpeg(pixels: np.ndarray, about: str) -> str:
    return _image(cv2.imencode(".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes(), "jpeg", about)


def _image(data: bytes, kind: str, about: str) -> str:
    return f'<img alt="{escape(about)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, part in (("th", [heads]), ("td", rows))
        for row in part
    ]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _list(html_items: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{item}</li>' for item in html_items)}</ul>"
