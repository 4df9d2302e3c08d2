"""The scout, the labeller, the teacher's views and pasting."""

import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import photo, write

from weedling.utils.batches.pasting import Paster
from weedling.utils.batches.store import LoadSettings, PhotoBatch, PhotoStore
from weedling.utils.batches.targets import Source, Targets
from weedling.utils.boxes import UNKNOWN_CLASS, iou, to_centred
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.imaging.cache import PhotoCache
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.plants.embeddings import DEFAULT_MODEL, Embedder
from weedling.utils.plants.greenness import excess_green
from weedling.utils.ssod.advisers import EmbeddingTable, Labeller, Scout, embed_stores
from weedling.utils.ssod.teacher import Teacher
from weedling.utils.training.cuda_graph import HostCopy

CPU = torch.device("cpu")
NO_BOXES = Targets.from_labels(np.zeros(0, int), np.zeros((0, 4)), np.zeros(0, int))


def one_photo(pixels, proposals):
    return PhotoBatch(pixels, np.array([[0, 0, 128, 128]]), proposals, np.arange(1), [None], np.zeros(1, bool))


def stored(items, side=128):
    return PhotoStore(items, LoadSettings(side, CPU, 1, PhotoCache(Path("unused"), 0)))


def squares(folder, count, colour=(60, 160, 50), kinds=(0,), margin=0):
    """Photos of one square plant each, labelled with a margin around it."""
    records, rng = [], np.random.default_rng(0)
    for index in range(count):
        pixels = rng.normal((125, 98, 74), 4, (128, 128, 3)).astype(np.uint8)
        (x, y), side = rng.integers(10, 60, 2), 40
        pixels[y : y + side, x : x + side] = colour
        Image.fromarray(pixels).save(write(folder / f"{index}.png", b""))
        box = np.array([[x - margin, y - margin, x + side + margin, y + side + margin]]) / 128
        records.append(LabelledPhoto(folder / f"{index}.png", box, np.array([kinds[index % len(kinds)]])))
    return records


@pytest.mark.parametrize("margin", [0, 6])
def test_the_scout_draws_boxes_as_loosely_as_the_labels_do(tmp_path, margin):
    records = squares(tmp_path, 12, margin=margin)
    scout, others = Scout(stored(records[:8])), stored([record.image for record in records[8:]])
    found = scout.with_proposals(others.load(np.arange(4))).targets
    assert (found.classes == UNKNOWN_CLASS).all() and (found.source == Source.PROPOSAL).all()
    assert scout.proposer.trust == 1 and found.image.tolist() == [0, 1, 2, 3] and (found.scores > 0.5).all()
    np.testing.assert_allclose(found.boxes, [record.boxes[0] * 128 for record in records[8:]], atol=2.5)


def test_the_scout_is_not_believed_where_plants_are_not_green(tmp_path):
    assert Scout(stored(squares(tmp_path, 8, colour=(150, 40, 60)))).proposer.trust == 0


def labeller_on(tmp_path, telling):
    """Features that tell the class, or only noise."""
    records = squares(tmp_path, 40, kinds=(0, 0, 0, 1))
    maps = np.random.default_rng(1).normal(size=(40, 1, 1, 8)).repeat(8, 1).repeat(8, 2)
    maps[..., 0] += telling * np.array([6 * record.classes[0] - 3 for record in records])[:, None, None]
    store = stored(records)
    rows = np.arange(40)
    tables = [EmbeddingTable(maps, np.where(rows < 32, rows, -1)), EmbeddingTable(maps, rows)]
    return Labeller(store, tables, 2), store.load(np.arange(32, 40))


def test_the_labeller_overrules_an_unsure_teacher_but_not_a_sure_one(tmp_path):
    labeller, photos = labeller_on(tmp_path, telling=True)
    unsure, sure = (
        labeller.reclassify(photos, photos.targets, np.tile(row, (8, 1))) for row in ([0.6, 0.4], [1, 1e-9])
    )
    assert labeller.probe.accuracy > 0.9 and unsure.classes.tolist() == [0, 0, 0, 1] * 2 and not sure.classes.any()


def test_the_labeller_has_no_say_when_it_cannot_name_the_labelled_plants(tmp_path):
    labeller, photos = labeller_on(tmp_path, telling=False)
    advised = labeller.reclassify(photos, photos.targets, np.tile([0.7, 0.3], (8, 1)))
    assert labeller.probe.trust < 1 and not advised.classes.any()


def test_features_are_computed_once_within_the_budget(hub, field, tmp_path, monkeypatch):
    photos = [Path(shutil.copy(file, tmp_path)) for file in open_dataset(str(field)).train[:6]]
    photos.append(write(tmp_path / "broken.jpg", b"cut"))
    computed, compute = [], Embedder._compute
    monkeypatch.setattr(Embedder, "_compute", lambda self, batch: computed.extend(batch) or compute(self, batch))

    def features(budget=1e9, folder="cache"):
        computed.clear()
        return Embedder(DEFAULT_MODEL, 128, CPU, PhotoCache(tmp_path / folder, budget)).reduced(photos)

    first = features()
    assert len(computed) == 6 and first[:6, 1:7].any(3).all()
    assert not first[:, [0, 7]].any() and not first[6].any()  # Padding, and the broken file
    assert np.array_equal(features(), first) and not computed
    for entry in sorted((tmp_path / "cache").iterdir())[:2]:
        entry.write_bytes(entry.read_bytes()[:1000])
    assert np.array_equal(features(), first) and len(computed) == 2
    assert np.array_equal(features(120_000, "small"), first) and len(list((tmp_path / "small").iterdir())) == 2
    photo(photos[0])
    assert not np.array_equal(features(), first) and len(computed) == 1
    labelled = [LabelledPhoto(file, np.array([[0, 0, 1, 1]]), np.zeros(1, int)) for file in photos[:2]]
    stores = [stored(labelled), stored(photos[2:6])]
    foundation = Embedder(DEFAULT_MODEL, 128, CPU, PhotoCache(tmp_path / "cache", 1e9))
    table, batch = embed_stores(*stores, foundation, 100, seconds=0)[0], stores[0].load(np.arange(2))
    whole = Targets.from_labels(np.arange(2), batch.windows, np.zeros(2, int))
    assert table.embedded.tolist() == [0]  # No time for the others
    assert table.of_boxes(batch, whole).any(1).tolist() == [True, False]


@pytest.mark.parametrize("rare", [3, 17, 29])
def test_a_sample_of_the_labelled_photos_keeps_a_rare_class(tmp_path, rare):
    records = squares(tmp_path, 30, kinds=[int(index == rare) for index in range(30)])
    foundation = SimpleNamespace(reduced=lambda photos, seconds: np.ones((len(photos), 8, 8, 4)))
    tables = embed_stores(stored(records), stored([record.image for record in records]), foundation, 3, math.inf)
    assert rare in tables[0].embedded and [len(table.embedded) for table in tables] == [3, 3]


class Bright(torch.nn.Module):
    """A detector of the one white rectangle in an image."""

    stride = 32
    head = type("Head", (), {"anchors": torch.zeros(1)})

    def forward(self, images):
        rows = []
        for image in images:
            y, x = torch.nonzero(image[0] > 0.5).float().T
            box = to_centred(np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]))
            rows.append([[*box, 0.9, 0.2, 0.7]])
        return torch.tensor(rows, dtype=torch.float32)


@given(st.integers(0, 60), st.integers(0, 90), st.integers(1, 5))
def test_turned_and_zoomed_views_agree_on_where_a_plant_is(x, y, views):
    pixels = torch.zeros(1, 128, 128, 3, dtype=torch.uint8)
    pixels[0, y : y + 30, x : x + 60] = 255
    photos = one_photo(pixels, NO_BOXES)
    teacher = Teacher(Bright(), NmsSettings(0.1, 0.35), (1, 0.75, 1.25, 1, 2)[:views], torch.float32)
    found, chances = teacher.label(photos, teacher.predict(photos))
    np.testing.assert_allclose(found.boxes, [[x, y, x + 60, y + 30]], atol=1)
    assert found.classes.tolist() == [1] and 0.8 < found.objectness[0] <= 0.9 and np.allclose(chances, [[0.2, 0.7]])


def test_what_one_view_alone_sees_is_half_as_sure_and_the_scout_moves_boxes_but_not_classes():
    teacher = Teacher(Bright(), NmsSettings(0.1, 0.35), (1, 1), torch.float32)
    both, one, nothing = [20, 20, 20, 20, 0.8, 1, 0], [80, 80, 20, 20, 0.8, 0, 1], [0] * 7
    seen = HostCopy(torch.tensor([[[both, one], [both, nothing]]]))
    guess = Targets.from_proposals(np.zeros(1, int), np.array([[10.0, 10, 34, 30]]), np.array([0.8]))
    photos = one_photo(None, guess)
    np.testing.assert_allclose(teacher.label(photos, seen)[0].scores, [0.8, 0.4], atol=1e-6)
    teacher.scout_weight = 2
    found, chances = teacher.label(photos, seen)
    np.testing.assert_allclose(found.boxes[0], [10, 10, 32, 30], atol=1e-3)
    np.testing.assert_allclose(chances[0], [1, 0], atol=1e-4)


def test_pasted_plants_are_boxed_keep_clear_of_others_and_favour_no_class(tmp_path):
    store = stored(squares(tmp_path, 10, kinds=(0,) * 9 + (1,), margin=2))
    paster, plain, pasted = Paster(store, 3), store.load(np.arange(10)), []
    for seed in range(20):
        photos = paster(plain, 1, np.random.default_rng(seed))
        pasted += photos.targets.classes[10:].tolist()
        for index, pixels in enumerate(photos.pixels.numpy()):
            boxes, green = photos.targets.boxes[photos.targets.image == index], excess_green(pixels) > 0.3
            assert (np.triu(iou(boxes, boxes), 1) <= 0.2).all()
            for left, top, right, bottom in boxes.round().astype(int):
                assert (excess_green(pixels[top:bottom, left:right]) > 0.3).mean() > 0.6
                green[top:bottom, left:right] = False
            assert not green.any()
    assert len(pasted) > 100 and 0.35 < np.mean(pasted) < 0.65
    assert torch.equal(store.load(np.arange(10)).pixels, plain.pixels)


@pytest.mark.parametrize("colour", [(60, 160, 50), (150, 40, 60), (90, 40, 110), (200, 200, 60)])
def test_what_is_pasted_is_the_plant_and_never_its_soil(tmp_path, colour):
    (cuttings,) = Paster(stored(squares(tmp_path, 6, colour, margin=6)), 1).by_class
    for cutting in cuttings:
        is_plant, opaque = (cutting.pixels[..., :3] == colour).all(2), cutting.pixels[..., 3] > 127
        assert opaque[is_plant].mean() > 0.95 and opaque[~is_plant].mean() < 0.15
    assert len(cuttings) == 6


@pytest.mark.parametrize("colour", [(112, 88, 66), (70, 88, 110)])
def test_a_plant_as_green_as_its_ground_is_not_pasted(tmp_path, colour):
    assert not Paster(stored(squares(tmp_path, 6, colour, margin=6)), 1).by_class


@pytest.mark.parametrize("classes", [1, 2, 8, 30])
def test_the_scouts_vote_is_the_same_for_any_number_of_classes(classes):
    teacher = Teacher(Bright(), NmsSettings(0.1, 0.35, agnostic=True), (1, 1), torch.float32)
    teacher.scout_weight = 2
    faint = [20, 20, 20, 20, 0.05, *0.9 * np.eye(classes)[-1]]
    guess = Targets.from_proposals(np.zeros(1, int), np.array([[10.0, 10, 34, 30]]), np.array([0.8]))
    photos = one_photo(None, guess)
    found, _ = teacher.label(photos, HostCopy(torch.tensor([[[faint], [faint]]]).float()))
    assert found.classes.tolist() == [classes - 1] and found.scores.tolist() == pytest.approx([0.9 * 0.4])


def test_a_labeller_with_no_trust_changes_no_score(tmp_path):
    labeller, photos = labeller_on(tmp_path, telling=True)
    labeller.probe.trust, chances = 0, np.random.default_rng(0).random((8, 2))
    advised = labeller.reclassify(photos, photos.targets, chances)
    assert advised.scores == pytest.approx(chances.max(1)) and (advised.classes == chances.argmax(1)).all()
