"""Train a detector on labelled photos alone."""

import time
from typing import Any

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.training.options import TrainOptions


def run(**options: object) -> dict[str, Any]:
    """Takes the flags as keywords. Returns what summary.json holds, and the run's `folder`."""
    return execute(from_keywords(TrainOptions, options))


def execute(options: TrainOptions) -> dict[str, Any]:
    started = time.monotonic()
    from weedling.utils.training.stopping import StopNotice

    with StopNotice(options):  # These imports take seconds.
        from weedling.utils.training.objective import Supervised
        from weedling.utils.training.run import train

    return train(options, Supervised, started)


def main() -> None:
    run_script(TrainOptions, execute, __doc__)


if __name__ == "__main__":
    main()
