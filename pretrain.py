"""Pretrain a start that knows plants, on several labelled datasets. Train from it with --weights start.pt."""

from pathlib import Path

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.pretraining.options import PretrainOptions


def run(**options: object) -> Path:
    """Takes the flags as keywords. Returns the start's file."""
    return execute(from_keywords(PretrainOptions, options))


def execute(options: PretrainOptions) -> Path:
    from weedling.utils.pretraining.run import pretrain

    return pretrain(options)


def main() -> None:
    run_script(PretrainOptions, execute, __doc__)


if __name__ == "__main__":
    main()
