from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import batched_nms

from weedling.utils.boxes import to_corners
from weedling.utils.data.records import IGNORE, Record
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.nms import Suppression, suppress
from weedling.utils.metrics import Evaluation

NAMES, SIZE = ("a", "b", "c"), (400, 200)


def scene(truth, classes, boxes, scores, found_classes):
    order = np.argsort(-np.array(scores))
    found = Detections(np.reshape(boxes, (-1, 4)) * 1.0, np.array(scores), np.array(found_classes, int), NAMES, SIZE)
    return Record(Path(), np.reshape(truth, (-1, 4)) / (SIZE * 2), np.array(classes, int)), found[order]


def evaluation(scenes):
    return Evaluation(NAMES, [record for record, _ in scenes], [found for _, found in scenes])


@given(st.integers(0, 10**6))
def test_ap_is_pycocotools(seed):
    rng, scenes, truth, results = np.random.default_rng(seed), [], [], []
    for image in range(6):
        count = rng.integers(0, 8) + (image == 0)
        boxes = to_corners(rng.uniform((50, 50, 10, 10), (350, 150, 80, 80), (count, 4)))
        classes = rng.choice([0, 0, 1, 1, IGNORE], count) * (image > 0)
        picks = rng.integers(count, size=rng.choice([0, 5, 20, 330])) if count else np.zeros(0, int)
        found = boxes[picks] + rng.normal(0, 2, (len(picks), 4)).clip(-4, 4)
        scenes.append(scene(boxes, classes, found, rng.random(len(picks)), rng.integers(3, size=len(picks))))
        for (x, y, right, bottom), index in zip(boxes, classes, strict=True):
            entry = {"image_id": image, "bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y)}
            truth += [entry | {"category_id": c, "iscrowd": index < 0} for c in (range(3) if index < 0 else [index])]
        for (x, y, right, bottom), score, index in zip(
            *[getattr(scenes[-1][1], k) for k in ("boxes", "scores", "classes")], strict=True
        ):
            results.append([image, x, y, right - x, bottom - y, score, index])
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(6)],
        "categories": [{"id": index} for index in range(3)],
        "annotations": [entry | {"id": number} for number, entry in enumerate(truth, 1)],
    }
    coco.createIndex()
    expected = [0, 0]
    if results:
        oracle = COCOeval(coco, coco.loadRes(np.array(results)), "bbox")
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
        expected = oracle.stats[:2]
    figures = evaluation(scenes).figures
    assert [figures["AP"], figures["AP50"]] == pytest.approx(list(expected), abs=1e-9)


def test_precision_recall_and_confusions():
    one, two, three, region = [0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 250, 50], [0, 100, 400, 200]
    found = [one, [10, 110, 30, 130], one, two, [300, 0, 350, 50]]  # A hit, in the region, a repeat, wrong class, soil
    result = evaluation(
        [scene([one, two, three, region], [0, 1, 0, IGNORE], found, [0.9, 0.95, 0.6, 0.5, 0.1], [0] * 5)]
    )
    per_class = result.figures["per_class"]
    assert (per_class["a"]["precision"], per_class["a"]["recall"], per_class["a"]["instances"]) == (1, 0.5, 2)
    assert per_class["b"]["AP"] == per_class["b"]["precision"] == 0 and "c" not in per_class
    assert 0.6 < result.figures["confidence"] <= 0.9
    assert result.confusion().tolist() == [[1, 1, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]


def test_no_detections_score_zero():
    figures = evaluation([scene([[0, 0, 9, 9]], [0], [], [], [])]).figures
    assert [figures[key] for key in ("AP", "AP50", "precision", "recall")] == [0, 0, 0, 0]


@given(st.integers(0, 10**6), st.sampled_from([3, 40, 1000]), st.booleans(), st.sampled_from([0.05, 0.45, 0.7]))
def test_suppression_is_torchvisions(seed, most, agnostic, iou):
    rng = np.random.default_rng(seed)
    rows = np.hstack([rng.uniform(10, 90, (600, 4)), rng.random((600, 4))]).astype(np.float32)
    scores, classes = torch.tensor(rows[:, 4:5] * rows[:, 5:]).max(1)
    kept = batched_nms(torch.tensor(to_corners(rows[:, :4])), scores, classes * (not agnostic), iou)
    kept = kept[scores[kept] > 0.1][:most].numpy()
    found = suppress(rows, Suppression(0.1, iou, most, agnostic))
    np.testing.assert_array_equal(found, np.c_[to_corners(rows[kept, :4]), scores[kept], classes[kept], rows[kept, 4]])
