"""Train a detector on a few labelled photos and many unlabelled ones. With no options, on a synthetic field."""

import time
from typing import Any

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.training.options import SemiSupervisedOptions


def run(**options: object) -> dict[str, Any]:
    """Takes the flags as keywords. Returns what summary.json holds, and the run's `folder`."""
    return execute(from_keywords(SemiSupervisedOptions, options))


def execute(options: SemiSupervisedOptions) -> dict[str, Any]:
    started = time.monotonic()
    from weedling.utils.training.stopping import StopNotice

    with StopNotice(options):  # These imports take seconds.
        from weedling.utils.ssod.objective import SemiSupervised
        from weedling.utils.training.run import train

    return train(options, SemiSupervised, started)


def main() -> None:
    run_script(SemiSupervisedOptions, execute, __doc__)


if __name__ == "__main__":
    main()
