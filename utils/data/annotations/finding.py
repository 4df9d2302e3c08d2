"""Where a dataset's annotation files are, and which photo each is for."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from weedling.utils.console import first_few, say, warn
from weedling.utils.data.annotations.class_files import CLASS_FILES
from weedling.utils.data.annotations.filenames import (
    MASK_FOLDERS,
    MASK_SUFFIXES,
    PhotoIndex,
    folder_of,
    normal,
    stem_of,
)
from weedling.utils.data.annotations.json_formats import read_json
from weedling.utils.data.annotations.pairing import Label, LabelSource, pair
from weedling.utils.data.annotations.shapes import Collection, reading
from weedling.utils.data.annotations.xml_formats import read_xml
from weedling.utils.data.duplicates import same_picture
from weedling.utils.data.listing import walk
from weedling.utils.data.paths import PHOTO_FOLDERS
from weedling.utils.errors import UserError
from weedling.utils.parallel import threaded_map

# The suffixes of files that hold one photo's labels, by the dataset YAML's `format`. The first that exists is used.
FORMATS = {
    "auto": (".txt", ".xml", ".json"),
    "yolo": (".txt",),
    "yolo-polygon": (".txt",),
    "voc": (".xml",),
    "cvat": (".xml",),
    "coco": (".json",),
    "via": (".json",),
    "labelme": (".json",),
    "label-studio": (".json",),
    "cropandweed": (".csv",),
    "mask": MASK_SUFFIXES,
}
# What tools call a file that holds many photos' labels.
USUAL_FILES = (
    *("_annotations.coco.json", "weedcoco.json", "*.weedcoco.json", "annotations.json", "annotations.xml"),
    *("via_region_data.json", "result.json", "annotations/instances_*.json"),
)


@dataclass(frozen=True)
class FoundLabels:
    sources: dict[Path, LabelSource]
    names: list[str]  # The classes that files of many photos declare
    ambiguous: set[Path]  # Different photos that one label fits equally well, and so have none
    copies: set[Path]  # Photos that share their labels with the same picture in another file


def read_collection(file: Path, attribute: str | None) -> Collection:
    if file.suffix.lower() not in (".json", ".xml"):
        raise UserError(f"`labels:` takes folders, and .json or .xml files, not {file}.")
    with reading(file):
        return read_xml(file) if file.suffix.lower() == ".xml" else read_json(file, attribute)


def find_labels(photos: Sequence[Path], places: Sequence[Path], kind: str, attribute: str | None) -> FoundLabels:
    """Look in `places`, which are folders and files, or with none of them, in the usual places.

    Of several files of one picture that share a label, one is kept and the others are `copies`.
    """
    suffixes, photos = FORMATS[kind], list(dict.fromkeys(photos))
    own = {} if places else beside(photos, kind)
    searched = places or _usual_files([photo for photo in photos if photo not in own], suffixes)
    labels, names = _labels_in(searched, suffixes, attribute, set(photos) if kind == "mask" else set())
    sources = own
    if labels:
        pairs = pair(photos, labels, kind == "mask", functools.partial(_restated, attribute=attribute))
        sources = pairs.sources | own
        if pairs.orphans and (places or not sources):
            example = "" if sources or not photos else f" Its photos have names such as {photos[0].name}."
            warn(
                f"{len(pairs.orphans)} labels have no photo in the dataset and are not used: "
                f"{first_few(pairs.orphans, 3)}.{example}"
            )
        if foreign := [(label, photo) for label, photo in pairs.foreign if photo not in sources]:
            label, photo = foreign[0]
            warn(
                f"{len(foreign)} labels have no photo in the dataset and are not used: "
                f"{first_few([label for label, _ in foreign], 3)}. For example, {label.source.file} "
                "is for another photo "
                f"than {photo}, which has the same name. If it is the same photo, put it where the labels say."
            )
    ambiguous, copies = _settle_shared(photos, sources, attribute)
    return FoundLabels(sources, names, ambiguous, copies)


def beside(photos: Sequence[Path], kind: str) -> dict[Path, LabelSource]:
    """Each photo's own label file: where its path has `labels` for `images`, or else next to the photo."""
    by_folder = defaultdict(list)
    for photo in photos:
        by_folder[folder_of(photo)].append(photo)
    source = functools.cache(lambda file: LabelSource(Path(file)))  # Photos that share a file get one object.
    found = {}
    for folder, inside in by_folder.items():
        listing = os.listdir(folder)
        files = _label_files(folder, listing, kind, {photo.name for photo in inside} if kind == "mask" else set())
        unmatched = []
        for photo in inside if files else ():
            stem = stem_of(photo)
            if file := files.get(normal(photo.name)) or files.get(stem):
                found[photo] = source(file)
            else:
                unmatched.append(photo)
        if unmatched:
            # A file that has the exact stem of any photo in the folder is that photo's.
            others = (name for name in listing if not name.lower().endswith(FORMATS[kind]))
            taken = {normal(name).rpartition(".")[0] for name in others} | set(map(stem_of, inside))
            spare = [(stem, file) for stem, file in files.items() if stem not in taken]
            index = PhotoIndex(unmatched if spare else ())
            for stem, file in spare:
                for photo in index.find(stem, kind == "mask"):
                    first = found.setdefault(photo, source(file)).file
                    if first.parent == Path(file).parent and first != Path(file):
                        raise UserError(f"{photo} has labels in both {first} and {file}. Keep one set.")
    return found


def _label_files(folder: str, listing: list[str], kind: str, photo_names: set[str]) -> dict[str, str]:
    """The files that may be labels of a folder's photos, by stem. `listing` is the folder's own."""
    usual = MASK_FOLDERS if kind == "mask" else ("labels", "annotations")
    names = [spelling for name in usual for spelling in (name, name.capitalize())]
    parts = Path(folder).parts
    marks = [at for at, part in enumerate(parts) if part.lower() in PHOTO_FOLDERS][::-1]
    places = [os.path.join(*parts[:at], name, *parts[at + 1 :]) for at in marks for name in names]
    places += [folder, *(os.path.join(folder, name) for name in names if name in listing)]
    files: dict[str, str] = {}
    for place in filter(os.path.isdir, places):
        entries = [name for name in listing if name not in photo_names] if place == folder else os.listdir(place)
        entries = sorted(name for name in entries if name.lower().endswith(FORMATS[kind]) and name[0] != ".")
        for suffix in FORMATS[kind]:
            for name in entries:
                if name.lower().endswith(suffix) and name not in CLASS_FILES:
                    files.setdefault(normal(name[: -len(suffix)]), f"{place}{os.sep}{name}")
    return files


def _usual_files(photos: Sequence[Path], suffixes: Sequence[str]) -> list[Path]:
    folders = map(Path, dict.fromkeys(folder_of(photo) for photo in photos))
    near = dict.fromkeys(place for folder in folders for place in (folder, *folder.parents[:2]))
    files = (file for place in near for name in USUAL_FILES for file in sorted(place.glob(name)))
    return [file for file in dict.fromkeys(files) if file.suffix in suffixes]


def _labels_in(
    places: Sequence[Path], suffixes: Sequence[str], attribute: str | None, photos: set[Path]
) -> tuple[list[Label], list[str]]:
    """The labels in these folders and files, other than `photos`, and the classes that the files declare."""
    labels: list[Label] = []
    names: list[str] = []
    for place in places:
        if place.is_dir():
            files = [file for file in walk(place, frozenset(suffixes)) if file.name not in CLASS_FILES]
            files = [file for file in files if file not in photos] if photos else files
            files.sort(key=lambda file: -suffixes.index(file.suffix.lower()))
            top = str(place)
            by_stem = {str(file)[len(top) + 1 :].rpartition(".")[0]: file for file in files}
            labels += [Label.named(LabelSource(file), top, stem) for stem, file in by_stem.items()]
        else:
            collection, top = read_collection(place, attribute), str(place.with_suffix(""))
            names += collection.names
            labels += [Label.named(LabelSource(place, sheet), top, str(name)) for name, sheet in collection.photos]
    return labels, list(dict.fromkeys(names))


def _restated(label: Label, attribute: str | None) -> Label:
    """A label with the folder and suffix that its VOC, LabelMe or VIA file states for the photo."""
    try:
        ((name, _),) = read_collection(label.source.file, attribute).photos
    except (UserError, ValueError):  # A broken file is reported when its boxes are read, if they ever are.
        return label
    stated = Label.named(label.source, label.place, str(name))
    return stated if stated.stem == label.stem else label


def _settle_shared(
    photos: Sequence[Path], sources: dict[Path, LabelSource], attribute: str | None
) -> tuple[set[Path], set[Path]]:
    """Settle the labels that fit several photos, as a.txt fits a.jpg and a.png. Changes `sources`.

    Returns the photos that are left without labels because nothing tells them apart, and those that are copies.
    """
    if len(set(map(id, sources.values()))) == len(sources):
        return set(), set()
    by_source = defaultdict(list)
    for photo in filter(sources.__contains__, photos):
        by_source[id(sources[photo])].append(photo)
    groups = [group for group in by_source.values() if len(group) > 1]
    alike = threaded_map(lambda group: all(same_picture(group[0], other) for other in group[1:]), groups)
    copies: set[Path] = set()
    ambiguous: set[Path] = set()
    reasons = []
    for group, are_copies in zip(groups, alike, strict=True):
        source = sources[group[0]]
        label = Label.named(source, "", source.file.stem)
        label = label if source.entry else _restated(label, attribute)
        owners = [photo for photo in group if photo.name.lower() == f"{label.stem}{label.suffix}".lower()]
        if are_copies:
            copies |= set(group) - {(owners or group)[-1]}  # Validation photos come last.
            continue
        if len(owners) != 1:
            owners = []
            ambiguous |= set(group)
            reasons.append(f"{source.file} could be for {' or '.join(map(str, group))}")
        for photo in set(group).difference(owners):
            del sources[photo]
    if copies:
        say(f"{len(copies)} photos are left out as copies of labelled ones: {first_few(sorted(copies), 3)}.")
    if reasons:
        warn(
            f"{len(reasons)} labels are not used, because each fits several different photos. Rename the photos that "
            f"were not labelled: {first_few(reasons, 3)}."
        )
    return ambiguous, copies
