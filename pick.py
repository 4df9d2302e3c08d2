"""Choose the photos most worth labelling, and make a task of them for Label Studio or CVAT."""

from weedling.utils.cli import run_script
from weedling.utils.picking.options import PickOptions


def run(options: PickOptions) -> object:
    from weedling.utils.picking.job import pick

    return pick(options)


def main() -> None:
    run_script(PickOptions, run, __doc__)


if __name__ == "__main__":
    main()
