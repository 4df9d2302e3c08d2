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
    normalise_unicode,
    stem_of,
)
from weedling.utils.data.annotations.json_formats import read_json
from weedling.utils.data.annotations.pairing import LabelSource, UnpairedLabel, pair_labels
from weedling.utils.data.annotations.shapes import AnnotationFile, annotation_errors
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
# The usual names of annotation files that cover many photos
USUAL_FILES = (
    *("_annotations.coco.json", "weedcoco.json", "*.weedcoco.json", "annotations.json", "annotations.xml"),
    *("via_region_data.json", "result.json", "annotations/instances_*.json"),
)


@dataclass(frozen=True)
class FoundLabels:
    sources: dict[Path, LabelSource]
    names: list[str]  # The classes that multi-photo annotation files declare
    ambiguous: set[Path]  # Photos left without labels, because one label file matches several of them
    copies: set[Path]  # Duplicates of a labelled photo, such as a.png beside a.jpg, to be left out


def read_annotation_file(file: Path, attribute: str | None) -> AnnotationFile:
    if file.suffix.lower() not in (".json", ".xml"):
        raise UserError(f"`labels:` takes folders, and .json or .xml files, not {file}.")
    with annotation_errors(file):
        return read_xml(file) if file.suffix.lower() == ".xml" else read_json(file, attribute)


def find_labels(
    photos: Sequence[Path], places: Sequence[Path], label_format: str, attribute: str | None
) -> FoundLabels:
    """Find each photo's labels in `places` (the folders and files under `labels:`), or else in the default locations.

    If copies of one picture share a label, all but one are listed in `copies`.
    """
    suffixes, photos = FORMATS[label_format], list(dict.fromkeys(photos))
    own = {} if places else per_photo_label_files(photos, label_format)
    searched = places or _usual_files([photo for photo in photos if photo not in own], suffixes)
    labels, names = _labels_in(searched, suffixes, attribute, set(photos) if label_format == "mask" else set())
    sources = own
    if labels:
        pairs = pair_labels(
            photos, labels, label_format == "mask", functools.partial(_with_stated_path, attribute=attribute)
        )
        sources = pairs.sources | own
        if pairs.without_photo and (places or not sources):
            example = "" if sources or not photos else f" Its photos have names such as {photos[0].name}."
            warn(
                f"{len(pairs.without_photo)} labels have no photo in the dataset and are not used: "
                f"{first_few(pairs.without_photo, 3)}.{example}"
            )
        if wrong_photo := [(label, photo) for label, photo in pairs.wrong_photo if photo not in sources]:
            label, photo = wrong_photo[0]
            warn(
                f"{len(wrong_photo)} labels have no photo in the dataset and are not used: "
                f"{first_few([label for label, _ in wrong_photo], 3)}. For example, {label.source.file} "
                "is for another photo "
                f"than {photo}, which has the same name. If it is the same photo, put it where the labels say."
            )
    ambiguous, copies = _resolve_shared_labels(photos, sources, attribute)
    return FoundLabels(sources, names, ambiguous, copies)


def per_photo_label_files(photos: Sequence[Path], label_format: str) -> dict[Path, LabelSource]:
    """Each photo's own label file: where its path has `labels` for `images`, or else next to the photo."""
    by_folder = defaultdict(list)
    for photo in photos:
        by_folder[folder_of(photo)].append(photo)
    source = functools.cache(lambda file: LabelSource(Path(file)))  # Photos that share a file get one object.
    found = {}
    for folder, inside in by_folder.items():
        listing = os.listdir(folder)
        files = _label_files(
            folder, listing, label_format, {photo.name for photo in inside} if label_format == "mask" else set()
        )
        unmatched = []
        for photo in inside if files else ():
            stem = stem_of(photo)
            if file := files.get(normalise_unicode(photo.name)) or files.get(stem):
                found[photo] = source(file)
            else:
                unmatched.append(photo)
        if unmatched:
            # A file that has the exact stem of any photo in the folder is that photo's.
            others = (name for name in listing if not name.lower().endswith(FORMATS[label_format]))
            taken = {normalise_unicode(name).rpartition(".")[0] for name in others} | set(map(stem_of, inside))
            unclaimed = [(stem, file) for stem, file in files.items() if stem not in taken]
            index = PhotoIndex(unmatched if unclaimed else ())
            for stem, file in unclaimed:
                for photo in index.find(stem, label_format == "mask"):
                    first = found.setdefault(photo, source(file)).file
                    if first.parent == Path(file).parent and first != Path(file):
                        raise UserError(f"{photo} has labels in both {first} and {file}. Keep one set.")
    return found


def _label_files(folder: str, listing: list[str], label_format: str, photo_names: set[str]) -> dict[str, str]:
    """The files that may be labels of a folder's photos, by stem. `listing` is the folder's own."""
    usual = MASK_FOLDERS if label_format == "mask" else ("labels", "annotations")
    names = [spelling for name in usual for spelling in (name, name.capitalize())]
    parts = Path(folder).parts
    photo_folder_positions = [at for at, part in enumerate(parts) if part.lower() in PHOTO_FOLDERS][::-1]
    places = [os.path.join(*parts[:at], name, *parts[at + 1 :]) for at in photo_folder_positions for name in names]
    places += [folder, *(os.path.join(folder, name) for name in names if name in listing)]
    files: dict[str, str] = {}
    for place in filter(os.path.isdir, places):
        entries = [name for name in listing if name not in photo_names] if place == folder else os.listdir(place)
        entries = sorted(name for name in entries if name.lower().endswith(FORMATS[label_format]) and name[0] != ".")
        for suffix in FORMATS[label_format]:
            for name in entries:
                if name.lower().endswith(suffix) and name not in CLASS_FILES:
                    files.setdefault(normalise_unicode(name[: -len(suffix)]), f"{place}{os.sep}{name}")
    return files


def _usual_files(photos: Sequence[Path], suffixes: Sequence[str]) -> list[Path]:
    folders = map(Path, dict.fromkeys(folder_of(photo) for photo in photos))
    near = dict.fromkeys(place for folder in folders for place in (folder, *folder.parents[:2]))
    files = (file for place in near for name in USUAL_FILES for file in sorted(place.glob(name)))
    return [file for file in dict.fromkeys(files) if file.suffix in suffixes]


def _labels_in(
    places: Sequence[Path], suffixes: Sequence[str], attribute: str | None, photos: set[Path]
) -> tuple[list[UnpairedLabel], list[str]]:
    """The labels in these folders and files, other than `photos`, and the classes that the files declare."""
    labels: list[UnpairedLabel] = []
    names: list[str] = []
    for place in places:
        if place.is_dir():
            files = [file for file in walk(place, frozenset(suffixes)) if file.name not in CLASS_FILES]
            files = [file for file in files if file not in photos] if photos else files
            files.sort(key=lambda file: -suffixes.index(file.suffix.lower()))
            top = str(place)
            by_stem = {str(file)[len(top) + 1 :].rpartition(".")[0]: file for file in files}
            labels += [UnpairedLabel.named(LabelSource(file), top, stem) for stem, file in by_stem.items()]
        else:
            annotation_file, top = read_annotation_file(place, attribute), str(place.with_suffix(""))
            names += annotation_file.names
            for name, read_shapes in annotation_file.photos:
                labels.append(UnpairedLabel.named(LabelSource(place, read_shapes), top, str(name)))
    return labels, list(dict.fromkeys(names))


def _with_stated_path(label: UnpairedLabel, attribute: str | None) -> UnpairedLabel:
    """A label with the folder and suffix that its VOC, LabelMe or VIA file states for the photo."""
    try:
        ((name, _),) = read_annotation_file(label.source.file, attribute).photos
    except (UserError, ValueError):  # A broken file is reported when its boxes are read, if they ever are.
        return label
    stated = UnpairedLabel.named(label.source, label.place, str(name))
    return stated if stated.stem == label.stem else label


def _resolve_shared_labels(
    photos: Sequence[Path], sources: dict[Path, LabelSource], attribute: str | None
) -> tuple[set[Path], set[Path]]:
    """Resolve labels that match several photos, as a.txt matches a.jpg and a.png. Changes `sources`.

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
        label = UnpairedLabel.named(source, "", source.file.stem)
        label = label if source.entry else _with_stated_path(label, attribute)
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
