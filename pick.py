"""Choose the photos most worth labelling, and make a task of them for Label Studio or CVAT."""

from pathlib import Path

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.picking.options import PickOptions


def run(**options: object) -> list[Path]:
    """Takes the flags as keywords. Returns the chosen photos' paths."""
    return execute(from_keywords(PickOptions, options))


def execute(options: PickOptions) -> list[Path]:
    from weedling.utils.picking.job import pick

    return pick(options)


def main() -> None:
    run_script(PickOptions, execute, __doc__)


if __name__ == "__main__":
    main()
