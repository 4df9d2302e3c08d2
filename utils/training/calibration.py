"""Box calibration: the constant by which a model's boxes differ from the labelled photos' boxes.

Mirroring hides from the network any offset in the labels, such as that of a tool that counts pixels from 1, and
pseudo-labels let the boxes' sizes drift. On a seedling, a pixel of either costs several AP.
"""

from dataclasses import replace

import numpy as np

from weedling.models.yolo import Model
from weedling.utils.batches.store import PhotoStore
from weedling.utils.boxes import IGNORE, to_centred
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.evaluation.matching import match
from weedling.utils.inference.detector import postprocess
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.inference.pytorch import TorchBackend
from weedling.utils.parallel import batched, evenly_spaced

MAX_PIXELS = 100 * 256**2  # Of the labelled images that are looked at
MATCH_IOU = 0.4
MIN_PLANTS = 10
STANDARD_ERRORS = 1.5  # A mean error that is no larger is taken for chance.
NMS = NmsSettings(conf_thres=0.2, iou_thres=0.45, max_det=1000, agnostic=True)


def calibrate(model: Model, labelled: PhotoStore) -> None:
    """Set the model's `box_correction` from the labelled training images."""
    model.notes = replace(model.notes, box_correction=None)
    model.notes = replace(model.notes, box_correction=box_correction(*_matched_boxes(model, labelled)))


def box_correction(predicted: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
    """What to add to the centre and size of predicted boxes [N, 4] so that they fit their labels [N, 4] on average.

    Small plants weigh more, since a pixel matters more to them. Each mean is shrunk by its uncertainty.
    """
    if len(labels) < MIN_PLANTS:
        return (0.0,) * 4
    errors, weights = labels - predicted, 1 / (labels[:, 2:] + predicted[:, 2:]).prod(1)
    weights = weights / weights.sum()
    mean = weights @ errors
    variance = weights**2 @ (errors - mean) ** 2
    shrinkage = (1 - STANDARD_ERRORS**2 * variance / (mean**2 + 1e-12)).clip(0)
    return tuple((mean * shrinkage).round(2).tolist())


def _matched_boxes(model: Model, labelled: PhotoStore) -> tuple[np.ndarray, np.ndarray]:
    """Detections and their labels, as centre and size in input pixels. Plants that an edge cuts are left out."""
    backend, side = TorchBackend(model), labelled.side
    with_plants = [index for index, classes in enumerate(labelled.labels()) if (classes != IGNORE).any()]
    pairs = [np.zeros((0, 2, 4))]
    for indexes in batched(evenly_spaced(with_plants, max(8, MAX_PIXELS // side**2)), backend.batch_size):
        batch = labelled.load(np.array(indexes))
        for place, rows in enumerate(backend(batch.pixels.cpu().numpy())):
            if (image := batch.originals[place]) is None:
                continue
            whole_input = replace(image, window=(0, 0, side, side), size=(side, side))
            found = postprocess(rows, whole_input, backend.info, NMS)
            targets = batch.targets[batch.targets.image == place]
            record = LabelledPhoto(labelled.file(indexes[place]), targets.boxes / side, targets.classes)
            (label,) = match(record, found, np.array([MATCH_IOU]), by_class=False)
            predicted, labels = found.boxes[label >= 0], targets.boxes[label[label >= 0]]
            window = batch.windows[place]
            uncut = ((labels[:, :2] > window[:2] + 1) & (labels[:, 2:] < window[2:] - 1)).all(1)
            pairs.append(np.stack([to_centred(predicted), to_centred(labels)], 1)[uncut])
    predicted, labels = np.concatenate(pairs).transpose(1, 0, 2)
    return predicted, labels
