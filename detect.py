"""Find plants in photos, with a checkpoint or an exported model."""

from typing import Any

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.inference.options import DetectOptions


def run(**options: object) -> dict[str, Any]:
    """Takes the flags as keywords. Returns the run's `folder`, `images`, `counts` and `skipped`."""
    return execute(from_keywords(DetectOptions, options))


def execute(options: DetectOptions) -> dict[str, Any]:
    from weedling.utils.detection.job import detect

    return detect(options)


def main() -> None:
    run_script(DetectOptions, execute, __doc__)


if __name__ == "__main__":
    main()
