"""Open a boom's nozzles over the weeds that a camera sees, or replay a video. No real boom has been tried."""

from collections.abc import Callable
from threading import Event
from typing import Any

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.spraying.commands import Command
from weedling.utils.spraying.options import SprayOptions


def run(
    *, on_command: Callable[[Command], object] | None = None, stop: Event | None = None, **options: object
) -> dict[str, Any]:
    """Takes the flags as keywords, and returns the content of summary.json.

    `on_command` is called with each command when it is due, on a thread of its own. Setting `stop` ends the run.
    """
    from weedling.utils.spraying.job import spray

    return spray(from_keywords(SprayOptions, options), on_command, stop)


def execute(options: SprayOptions) -> dict[str, Any]:
    from weedling.utils.spraying.job import spray

    return spray(options)


def main() -> None:
    run_script(SprayOptions, execute, __doc__)


if __name__ == "__main__":
    main()
