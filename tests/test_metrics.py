import math
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import photo, run, write
from torchvision.ops import batched_nms

from weedling.models.yolo import Model, read_config
from weedling.utils.batches.store import LoadSettings
from weedling.utils.boxes import IGNORE, iou, to_centred, to_corners
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.imaging.cache import photo_cache
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import NmsSettings, non_max_suppression
from weedling.utils.predictions import Predictions
from weedling.utils.training.recipe import LossSettings
from weedling.utils.training.validation import Validator

NAMES, SIZE = ("a", "b", "c"), (400, 200)


def scene(truth, classes, boxes, scores, found_classes):
    order = np.argsort(-np.array(scores))
    found = Detections(np.reshape(boxes, (-1, 4)) * 1.0, np.array(scores), np.array(found_classes, int), NAMES, SIZE)
    return LabelledPhoto(Path(), np.reshape(truth, (-1, 4)) / (SIZE * 2), np.array(classes, int)), found[order]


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
def test_suppression_is_torchvisions(seed, most, agnostic, overlap):
    rng = np.random.default_rng(seed)
    rows = np.hstack([rng.uniform(10, 90, (600, 4)), rng.random((600, 4))]).astype(np.float32)
    scores, classes = torch.tensor(rows[:, 4:5] * rows[:, 5:]).max(1)
    kept = batched_nms(torch.tensor(to_corners(rows[:, :4])), scores, classes * (not agnostic), overlap)
    kept = kept[scores[kept] > 0.1][:most].numpy()
    found = np.column_stack(non_max_suppression(Predictions(rows), NmsSettings(0.1, overlap, most, agnostic)))
    np.testing.assert_array_equal(found, np.c_[to_corners(rows[kept, :4]), scores[kept], classes[kept]])


def test_a_voted_box_is_the_weighted_mean_of_the_predictions_that_agree_with_it():
    rows = np.array(
        [
            [50, 50, 40, 40, 0.8, 1, 0],
            [52.5, 50, 40, 45, 0.6, 1, 0],
            [45, 50, 40, 40, 0.3, 1, 0],  # Too weak
            [45, 50, 40, 40, 0.7, 0, 1],  # Of another class
            [50, 65, 40, 40, 0.7, 1, 0],  # Too far
        ]
    )
    boxes, scores, _ = non_max_suppression(Predictions(rows), NmsSettings(0.75), box_voting=True)
    np.testing.assert_allclose(np.c_[to_centred(boxes), scores], [[50.9, 50, 40, 41.8, 0.8]], rtol=1e-6)


@given(st.integers(0, 10**6), st.floats(0, 0.6))
def test_box_voting_is_the_same_as_over_all_pairs_at_any_threshold(seed, threshold):
    rng = np.random.default_rng(seed)
    rows = np.hstack([rng.uniform(10, 60, (400, 4)), rng.random((400, 3))]).astype(np.float32)
    every, settings = Predictions(rows), NmsSettings(threshold)
    boxes, scores, classes = non_max_suppression(every, settings)
    voters, own = to_corners(every.boxes), every.confidences.max(1)
    agrees = (iou(boxes, voters) > 0.7) & (own > scores[:, None] / 2)
    weights = own**2 * agrees * (every.class_scores.argmax(1) == classes[:, None])
    voted = non_max_suppression(every, settings, box_voting=True)
    np.testing.assert_allclose(voted[0], weights @ voters / weights.sum(1, keepdims=True), atol=1e-3)
    np.testing.assert_array_equal(voted[1:], (scores, classes))


def grid(count, size):
    """Boxes in rows, as fractions of a square photo, and a model's perfect rows for them at `size`."""
    side = math.ceil(count**0.5)
    corners = np.column_stack(np.divmod(np.arange(count), side)) / side
    boxes = np.hstack([corners, corners + 0.8 / side])
    return boxes, np.column_stack([to_centred(boxes * size), np.linspace(0.9, 0.5, count), np.ones(count)])


@pytest.mark.parametrize("count", [100, 300, 700])
def test_perfect_boxes_in_a_dense_photo_score_100(tmp_path, monkeypatch, count):
    boxes, rows = grid(count, 512)
    image = photo(tmp_path / "images/a.jpg", (512, 512))
    write(tmp_path / "labels/a.txt", "".join("0 {} {} {} {}\n".format(*box) for box in to_centred(boxes)))

    class Perfect:
        info, batch_size, concurrency = ModelInfo(("weed",), (512, 512), 32), 1, 1

        def __call__(self, images):
            return rows[None].astype(np.float32)

    monkeypatch.setattr("weedling.utils.evaluation.job.open_backend", lambda *_: Perfect())
    data = write(tmp_path / "d.yaml", {"val": "images", "names": ["weed"]})
    assert run("val", "--noplots", weights="perfect.onnx", data=data)["AP"] == 1

    model = Model(read_config("yolov5n"), ("weed",), (1,), 512).eval()
    monkeypatch.setattr(type(model.head), "decode", lambda *_: torch.tensor(rows[None]).float())
    setup = Mock(
        student=model, scaling=None, loading=LoadSettings(512, torch.device("cpu"), 0, photo_cache(on_disk=False))
    )
    setup.split.val, setup.recipe.loss = [LabelledPhoto(image, boxes, np.zeros(count, int))], LossSettings(1, 1, 1, 4)
    assert Validator(setup)(model)[0].figures["AP"] == 1


def test_scoring_19000_boxes_needs_no_table_of_all_pairs():
    boxes, count = grid(19_000, 4000)[0], 19_000
    scores = np.linspace(0.9, 0.1, 2 * count)  # Each plant is found, and then found again.
    found = Detections(np.tile(boxes * 4000, (2, 1)), scores, np.zeros(2 * count, int), NAMES, (4000, 4000))
    result = Evaluation(NAMES, [LabelledPhoto(Path(), boxes, np.zeros(count, int))], [found])
    tracemalloc.start()
    outcome = result.figures["AP"], result.confusion(0)[0].tolist(), result.interval(2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome == (1, [count, 0, 0, count], [1, 1]) and peak < 100e6  # One such table would be 5.8 GB.


def test_the_interval_is_that_of_photos_drawn_again():
    rng, scenes = np.random.default_rng(0), []
    for _ in range(5):
        boxes = to_corners(rng.uniform((50, 50, 20, 20), (350, 150, 80, 80), (4, 4)))
        scenes.append(scene(boxes, [0, 0, 0, 1], boxes + rng.normal(0, 4, (4, 4)), rng.random(4), [0, 0, 1, 1]))
    drawn = np.random.default_rng(0).integers(5, size=(10, 5))
    again = [evaluation([scenes[index] for index in photos]).figures["AP"] for photos in drawn]
    assert evaluation(scenes).interval(10) == pytest.approx(np.percentile(again, (5, 95)))
