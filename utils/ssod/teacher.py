"""The teacher's boxes for plain photos."""

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from weedling.models.head import BOX_FIELDS
from weedling.models.yolo import Model
from weedling.utils.boxes import clipped, iou, paired_iou, sides, to_centred, to_corners
from weedling.utils.data.store import Photos
from weedling.utils.data.targets import Targets
from weedling.utils.devices import autocast
from weedling.utils.inference.nms import Suppression, survivors
from weedling.utils.replay import Download, Replay

CANDIDATES = 2000  # Slots an image that leave the device
SAME_PLANT = 0.5  # IoU
TURNS = (0, 2, 1, 3)  # Quarter turns of each view. A half turn keeps the direction of crop rows.


class Teacher:
    """Looking and labelling are apart, so that a GPU can look at the next photos while the host prepares these.

    It looks once for each of `zooms`, each time turned another way. Given several, their boxes vote.
    """

    def __init__(self, model: Model, suppression: Suppression, zooms: tuple[float, ...], dtype: torch.dtype) -> None:
        self.model, self.suppression, self.zooms, self.dtype = model, suppression, zooms, dtype
        self.scout_voice = 0.0  # The weight of the boxes that the photos come with, against 1 for each view
        self._rows = Replay(self._likeliest_rows, model.head.anchors.device)

    def look(self, photos: Photos) -> Download:
        return self._rows(photos.pixels)

    def label(self, photos: Photos, seen: Download) -> tuple[Targets, np.ndarray]:
        """The boxes in what it saw of these photos, and each one's probabilities [N, C] of the classes."""
        guesses = photos.targets
        found = [self._plants(views, guesses[guesses.image == at]) for at, views in enumerate(seen.result().numpy())]
        image, table = np.repeat(np.arange(len(found)), [len(each) for each in found]), np.concatenate(found)
        boxes = clipped(table[:, :4], photos.windows[image])
        objectness, chances, whole = table[:, 4], table[:, BOX_FIELDS:], sides(boxes).min(1) > 1
        return Targets(image, boxes, chances.argmax(1), objectness * chances.max(1), objectness)[whole], chances[whole]

    def _plants(self, views: np.ndarray, guesses: Targets) -> np.ndarray:
        """One photo's rows [views, slots, 5 + C] to a row for each plant, with its box as corners."""
        view, slot = np.nonzero(views[..., 4] > self.suppression.conf_thres)
        rows, voices = views[view, slot], np.ones(len(views))
        if self.scout_voice:
            borrowed = _class_probabilities_at(guesses.boxes, views.reshape(-1, views.shape[2]))
            guessed = np.column_stack([to_centred(guesses.boxes), guesses.scores, borrowed])
            rows = np.vstack([rows, guessed], dtype=np.float32)
            view, voices = np.append(view, np.full(len(guesses), len(views))), np.append(voices, self.scout_voice)
        ranked = rows.copy()
        scouted = ranked[view == len(views), BOX_FIELDS:]  # These compete on their own score, whatever the class.
        ranked[view == len(views), BOX_FIELDS:] = scouted == scouted.max(1, keepdims=True)
        leaders = survivors(ranked, self.suppression)
        rows[:, :4] = to_corners(rows[:, :4])
        if len(voices) == 1 or not len(leaders):
            return rows[leaders]
        near = iou(rows[leaders, :4], rows[:, :4]) > SAME_PLANT
        near[np.arange(len(leaders)), leaders] = True
        plant, row = np.nonzero(near)
        rows, view, firsts = rows[row], view[row], np.searchsorted(plant, np.arange(len(leaders)))

        def by_view(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
            table = np.zeros((len(leaders), len(voices)))
            ufunc.at(table, (plant, view), values)
            return table

        def mean(weights: np.ndarray) -> np.ndarray:
            return np.add.reduceat(weights[:, None] * rows, firsts) / np.add.reduceat(weights, firsts)[:, None]

        # Each view has one say on where a plant is, however many of its slots speak. The scout knows no classes.
        votes = rows[:, 4].astype(float) ** 2
        says = voices * by_view(np.maximum, rows[:, 4]) / (by_view(np.add, votes) + 1e-12)
        plants = mean(votes * says[plant, view])
        plants[:, BOX_FIELDS:] = mean(votes * np.where(view < len(views), 1, 1e-6))[:, BOX_FIELDS:]
        # It is as sure as the views are on average, and a view that puts it elsewhere counts for less.
        agreement = paired_iou(plants[plant, :4], rows[:, :4])
        plants[:, 4] = by_view(np.maximum, rows[:, 4] * agreement) @ voices / voices.sum()
        return plants

    @torch.no_grad()
    def _likeliest_rows(self, pixels: Tensor) -> Tensor:
        """[B, views, slots, 5 + C], with the boxes back in the photos' own pixels."""
        images, side, views = pixels.permute(0, 3, 1, 2).to(self.dtype).div_(255), pixels.shape[1], []
        for turns, zoom in zip(itertools.cycle(TURNS), self.zooms):
            size = self.model.stride * max(1, round(side * zoom / self.model.stride))
            view = images.rot90(turns, (2, 3)).contiguous(memory_format=torch.channels_last)
            with autocast(pixels.device, self.dtype):
                rows = self.model(view if size == side else F.interpolate(view, size, mode="bilinear"))
            x, y, width, height = (rows[..., :4] * (side / size)).unbind(2)
            for _ in range(turns):
                x, y, width, height = side - y, x, height, width
            views.append(torch.cat([torch.stack([x, y, width, height], 2), rows[..., 4:]], 2))
        most = min(CANDIDATES // len(views), *(rows.shape[1] for rows in views))
        best = [rows[..., 4].topk(most, 1, sorted=False).indices[..., None] for rows in views]
        return torch.stack([rows.take_along_dim(slots, 1) for rows, slots in zip(views, best, strict=True)], 1)


def _class_probabilities_at(boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each box [N, 4], those of the row [M, 5 + C] that best predicts it, or of the nearest if none overlaps it."""
    fit = iou(boxes, to_corners(rows[:, :4])) * rows[:, 4]
    distance = np.abs(to_centred(boxes)[:, None, :2] - rows[:, :2]).sum(2)
    return rows[np.where(fit.any(1), fit.argmax(1), distance.argmin(1)), BOX_FIELDS:]
