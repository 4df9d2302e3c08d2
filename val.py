"""Score a checkpoint or an exported model: COCO AP, precision and recall, for each class too."""

from typing import Any

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.evaluation.options import ValOptions


def run(**options: object) -> dict[str, Any]:
    """Takes the flags as keywords. Returns what metrics.json holds, and the run's `folder`."""
    return execute(from_keywords(ValOptions, options))


def execute(options: ValOptions) -> dict[str, Any]:
    from weedling.utils.evaluation.job import validate

    return validate(options)


def main() -> None:
    run_script(ValOptions, execute, __doc__)


if __name__ == "__main__":
    main()
