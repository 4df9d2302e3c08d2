"""What earlier rounds of labelling left, and the dataset that joins this round to them."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from weedling.utils.data.division import saved_lists
from weedling.utils.data.listing import list_photos
from weedling.utils.data.spec import read_spec
from weedling.utils.files import write_whole
from weedling.utils.picking.options import PickOptions
from weedling.utils.runs import run_of
from weedling.utils.yamls import read_yaml


def known_photos(options: PickOptions) -> tuple[list[Path], list[Path]]:
    """The photos that have labels, and those held out for validation."""
    run = run_of(options.weights) if options.weights else None
    labelled, _, held = saved_lists(run) if run else ([], [], [])
    return list_photos(Path(options.labeled).expanduser().absolute()) if options.labeled else labelled, held


def earlier_labels(options: PickOptions) -> list[str] | None:
    """Those of the rounds that trained the model, first round first. None if the user has a dataset of their own."""
    run = run_of(options.weights) if options.weights else None
    if not run:
        return None if options.labeled else []
    data = Path(str(read_yaml(run / "opt.yaml").get("data")))
    if not (data.with_name("picked.txt").exists() and data.exists()):
        return None
    return [str(data.parent / entry) for entry in read_spec(str(data)).labels]


def write_dataset(
    folder: Path, photos: list[Path], earlier: list[str], names: Sequence[str], crops: Sequence[str] | None
) -> None:
    """A dataset of all the photos, whose labels are the export of this round and those of the earlier ones."""
    write_whole(folder / "photos.txt", "".join(f"{photo}\n" for photo in dict.fromkeys(photos)))
    content = {
        "train": "photos.txt",
        "labels": [*earlier, "labels.*"],
        "names": list(names),
        "crops": crops and list(crops),
    }
    write_whole(folder / "data.yaml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
