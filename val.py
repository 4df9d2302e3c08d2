"""Score a checkpoint or an exported model: COCO AP, precision and recall, for each class too."""

from weedling.utils.cli import run_script
from weedling.utils.inference.options import ValOptions


def run(options: ValOptions) -> object:
    from weedling.utils.evaluation.job import validate

    return validate(options)


def main() -> None:
    run_script(ValOptions, run, __doc__)


if __name__ == "__main__":
    main()
