"""The `weedling <script>` command."""

import importlib
import sys

import weedling

SCRIPTS = ("pick", "train_ssod", "train", "val", "detect", "export", "spray", "pretrain")


def main() -> None:
    script, *arguments = sys.argv[1:] or [""]
    script = script.removesuffix(".py").replace("-", "_") if script[:1].isalpha() else script
    usage = f"usage: weedling {{{','.join(SCRIPTS)}}} [options]; each script has its own --help"
    if script in SCRIPTS:
        sys.argv = [f"weedling {script}", *arguments]
        importlib.import_module(f"weedling.{script}").main()
    elif script in ("-h", "--help", "--version"):
        print(weedling.__version__ if script == "--version" else usage)
    else:
        sys.exit(usage)


if __name__ == "__main__":
    main()
