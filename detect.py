"""Find plants in photos, with a checkpoint or an exported model."""

from weedling.utils.cli import run_script
from weedling.utils.inference.options import DetectOptions


def run(options: DetectOptions) -> object:
    from weedling.utils.detection.job import detect

    return detect(options)


def main() -> None:
    run_script(DetectOptions, run, __doc__)


if __name__ == "__main__":
    main()
