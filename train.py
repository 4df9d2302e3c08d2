"""Train a detector on labelled photos alone."""

import time

from weedling.utils.cli import run_script
from weedling.utils.training.options import TrainOptions


def run(options: TrainOptions) -> dict[str, object]:
    started = time.monotonic()
    from weedling.utils.training.objective import Supervised
    from weedling.utils.training.run import train

    return train(options, Supervised, started)


def main() -> None:
    run_script(TrainOptions, run, __doc__)


if __name__ == "__main__":
    main()
