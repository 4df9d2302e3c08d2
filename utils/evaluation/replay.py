"""Lets the same photos be suppressed in two ways, for one run of the network."""

import hashlib
from dataclasses import replace

import numpy as np

from weedling.utils.inference.backends import Backend, predict
from weedling.utils.predictions import Predictions

MAX_BYTES = 256 * 2**20  # Beyond this, inputs are run again.


class ReplayBackend:
    """Remembers each input's predictions above `least_score`, and gives only those when it sees the input again."""

    def __init__(self, backend: Backend, least_score: float) -> None:
        self._backend, self._least_score = backend, least_score
        self.info = replace(backend.info, layout="yolov5")
        self.batch_size, self.concurrency = backend.batch_size, backend.concurrency
        self.is_replaying = False
        self._known: dict[tuple[tuple[int, ...], bytes], tuple[int, np.ndarray]] = {}  # Priors, and the rows kept
        self._bytes = 0

    def __call__(self, images: np.ndarray) -> np.ndarray:
        keys = [(image.shape, hashlib.sha256(np.ascontiguousarray(image).data).digest()) for image in images]
        if self.is_replaying and all(key in self._known for key in keys):
            known = (self._known[key] for key in keys)
            return np.stack([np.pad(rows, ((0, priors - len(rows)), (0, 0))) for priors, rows in known])
        output = predict(self._backend, images)
        for key, rows in zip(keys, output, strict=True):
            if self._bytes < MAX_BYTES:
                kept = rows[Predictions(rows).objectness > self._least_score]
                self._known[key] = len(rows), kept
                self._bytes += kept.nbytes
        return output
