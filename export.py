"""Export a checkpoint to the formats that devices run, and check that each gives the same boxes."""

from weedling.utils.cli import run_script
from weedling.utils.export.options import ExportOptions
from weedling.utils.export.preflight import check_options, check_packages


def run(options: ExportOptions) -> object:
    check_options(options)
    check_packages(options)
    from weedling.utils.export.job import export

    return export(options)


def main() -> None:
    run_script(ExportOptions, run, __doc__)


if __name__ == "__main__":
    main()
