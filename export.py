"""Export a checkpoint to the formats that devices run, and check that each gives the same boxes."""

from weedling.utils.cli import run_script
from weedling.utils.export.options import ExportOptions


def run(options: ExportOptions) -> object:
    from weedling.utils.export.job import export

    return export(options)


def main() -> None:
    run_script(ExportOptions, run, __doc__)


if __name__ == "__main__":
    main()
