"""A back end in a process of its own.

NCNN holds Python's lock while it runs. In our process, no valve could move and no frame be timed until it returned.
"""

import contextlib
import os
import pickle
import subprocess
import sys

import numpy as np

from weedling.utils.errors import UserError, result_or_error
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.info import ModelInfo


class IsolatedBackend(contextlib.AbstractContextManager):
    batch_size = concurrency = 1

    def __init__(self, weights: str, info: ModelInfo) -> None:
        """Not multiprocessing, which would run the caller's script again, and its sprayer with it."""
        self.info = info
        self._child = subprocess.Popen(
            [sys.executable, "-m", __name__, weights],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for us to handle. The child ends when its input does.
        )

    def __call__(self, images: np.ndarray) -> np.ndarray:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump(images, self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            output = pickle.load(self._child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise OSError("The model's process has crashed.") from None
        if isinstance(output, UserError):
            raise output
        return output

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()


def _serve(weights: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code may print.
    backend = open_backend(weights)
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(result_or_error(backend, pickle.load(sys.stdin.buffer)), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
