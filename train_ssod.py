"""Train a detector on a few labelled photos and many unlabelled ones. With no options, on a synthetic field."""

import time

from weedling.utils.cli import run_script
from weedling.utils.training.options import SemiSupervisedOptions


def run(options: SemiSupervisedOptions) -> dict[str, object]:
    started = time.monotonic()
    from weedling.utils.ssod.objective import SemiSupervised
    from weedling.utils.training.run import train

    return train(options, SemiSupervised, started)


def main() -> None:
    run_script(SemiSupervisedOptions, run, __doc__)


if __name__ == "__main__":
    main()
