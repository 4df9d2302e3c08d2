"""Export a checkpoint to the formats that devices run, and check that each gives the same boxes."""

from pathlib import Path

from weedling.utils.cli import from_keywords, run_script
from weedling.utils.export.options import ExportOptions
from weedling.utils.export.preflight import check_options, check_packages


def run(**options: object) -> list[Path]:
    """Takes the flags as keywords. Returns the exported models' paths."""
    return execute(from_keywords(ExportOptions, options))


def execute(options: ExportOptions) -> list[Path]:
    check_options(options)
    check_packages(options)
    from weedling.utils.export.job import export

    return export(options)


def main() -> None:
    run_script(ExportOptions, execute, __doc__)


if __name__ == "__main__":
    main()
