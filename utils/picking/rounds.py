"""What earlier rounds of labelling left, and the dataset that joins this round to them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from weedling.utils.data.fingerprints import filter_by_fingerprint
from weedling.utils.data.listing import list_photos
from weedling.utils.data.runs import relocated_lists, run_data, run_of
from weedling.utils.data.spec import read_spec
from weedling.utils.data.splits.kept import PREVIOUS_RUN
from weedling.utils.data.splits.photo_sets import PhotoSets
from weedling.utils.files import write_atomic
from weedling.utils.picking.options import PickOptions
from weedling.utils.yamls import read_yaml


@dataclass(frozen=True)
class Rounds:
    labelled: list[Path]
    val: list[Path]
    run: Path | None  # The run folder of --weights
    labels: list[Path] | None  # The earlier rounds' exports, first round first. None if the user has their own dataset.
    split: object = None  # The `split` key of the previous round's YAML


def earlier_rounds(options: PickOptions, files: list[Path], note: Mapping[str, str] | None) -> Rounds:
    """`note` is the model's record of its training photos, which is used if it is not in its run's folder."""
    listed = list_photos(Path(options.labeled).expanduser().absolute()) if options.labeled else None
    if not (run := run_of(options.weights) if options.weights else None):
        known = PhotoSets.from_note(note or {}, options.weights)
        labelled = filter_by_fingerprint(files, known.labeled) if listed is None else listed
        return Rounds(
            labelled, filter_by_fingerprint(files, known.val), None, None if labelled or options.labeled else []
        )
    (labelled, _, val), data = relocated_lists(run), run_data(run)
    labelled = labelled if listed is None else listed
    if not (data.with_name("picked.txt").exists() and data.exists()):
        return Rounds(labelled, val, run, None)
    labels = [Path(os.path.abspath(data.parent / entry)) for entry in read_spec(str(data)).labels]
    return Rounds(labelled, val, run, labels, read_yaml(data).get("split"))


def write_dataset(
    folder: Path, photos: list[Path], earlier: Rounds, names: Sequence[str], crops: Sequence[str] | None
) -> None:
    """A dataset of all the photos, whose labels are the export of this round and those of the earlier ones."""
    here, start = Path.cwd(), folder.resolve()

    def entry(path: Path) -> str:
        """Relative within the working folder, so that the project can be moved."""
        inside = path.is_relative_to(here) and start.is_relative_to(here) and start == folder
        return os.path.relpath(path, folder) if inside else str(path)

    write_atomic(folder / "photos.txt", "".join(f"{entry(photo)}\n" for photo in dict.fromkeys(photos)))
    content = {
        "train": "photos.txt",
        "labels": [*map(entry, earlier.labels or ()), "labels.*"],
        "names": list(names),
        "crops": crops and list(crops),
    } | ({"split": earlier.split} if earlier.split else {})
    write_atomic(folder / "data.yaml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
    (folder / PREVIOUS_RUN).unlink(missing_ok=True)
    if earlier.run:
        write_atomic(folder / PREVIOUS_RUN, f"{entry(Path(os.path.abspath(earlier.run)))}\n")
