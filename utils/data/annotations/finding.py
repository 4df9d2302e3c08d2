"""Which annotation file speaks of which photo."""

import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from weedling.utils.console import some, warn
from weedling.utils.data.annotations.json_formats import read_json
from weedling.utils.data.annotations.shapes import Collection, Sheet, reading
from weedling.utils.data.annotations.xml_formats import read_xml
from weedling.utils.data.listing import walk
from weedling.utils.errors import UserError
from weedling.utils.images import SUFFIXES

# The suffixes of files that hold one photo's labels, by the dataset YAML's `format`. The first that exists is used.
FORMATS = {
    "auto": (".txt", ".xml", ".json"),
    "yolo": (".txt",),
    "voc": (".xml",),
    "cvat": (".xml",),
    "coco": (".json",),
    "via": (".json",),
    "labelme": (".json",),
    "label-studio": (".json",),
    "cropandweed": (".csv",),
    "mask": (".png", ".tif", ".tiff", ".bmp"),
}
PHOTO_FOLDERS = ("images", "photos", "jpegimages")
# What tools call a file that holds many photos' labels.
USUAL_FILES = (
    *("_annotations.coco.json", "weedcoco.json", "*.weedcoco.json", "annotations.json", "annotations.xml"),
    *("via_region_data.json", "result.json", "annotations/instances_*.json"),
)


@dataclass(frozen=True)
class Source:
    """Where a photo's labels are: a file of its own, or an entry in a file of many."""

    file: Path
    entry: Callable[[], Sheet] | None = None


@dataclass(frozen=True)
class Found:
    sources: dict[Path, Source]
    names: list[str]  # The classes that files of many photos declare


def read_collection(file: Path, attribute: str | None) -> Collection:
    if file.suffix.lower() not in (".json", ".xml"):
        raise UserError(f"`labels:` takes folders, and .json or .xml files, not {file}.")
    with reading(file):
        return read_xml(file) if file.suffix.lower() == ".xml" else read_json(file, attribute)


def find_labels(photos: Sequence[Path], places: Sequence[Path], kind: str, attribute: str | None) -> Found:
    """Look in `places`, which are folders and files, or with none of them, in the usual places."""
    suffixes = FORMATS[kind]
    if not places:
        own = _beside(photos, suffixes)
        folders = dict.fromkeys(photo.parent for photo in photos if photo not in own)
        near = dict.fromkeys(place for folder in folders for place in (folder, *folder.parents[:2]))
        places = [file for place in near for name in USUAL_FILES for file in sorted(place.glob(name))]
        places = [file for file in places if file.suffix in suffixes]
        shared = _in_places(photos, places, suffixes, attribute, report=False)
        return Found(shared.sources | own, shared.names)
    return _in_places(photos, places, suffixes, attribute, report=True)


def _beside(photos: Sequence[Path], suffixes: Sequence[str]) -> dict[Path, Source]:
    """A file of the photo's stem: where its path has `labels` for `images`, or else next to the photo."""

    @functools.cache
    def files_for(folder: str) -> dict[str, str]:
        parts, are_masks = Path(folder).parts, ".png" in suffixes
        names = ("masks", "annotations") if are_masks else ("labels", "Labels", "annotations", "Annotations")
        marks = [at for at, part in enumerate(parts) if part.lower() in PHOTO_FOLDERS][::-1]
        places = [os.path.join(*parts[:at], name, *parts[at + 1 :]) for at in marks for name in names]
        files: dict[str, str] = {}
        for place in filter(os.path.isdir, places + [folder, os.path.join(folder, "labels")] * (not are_masks)):
            entries = [os.path.splitext(name) for name in os.listdir(place)]
            for wanted in suffixes:
                for stem, suffix in entries:
                    if suffix.lower() == wanted:
                        files.setdefault(_normal(stem), os.path.join(place, stem + suffix))
        return files

    found = ((photo, files_for(os.path.dirname(photo)).get(_normal(photo.stem))) for photo in photos)
    return {photo: Source(Path(file)) for photo, file in found if file}


def _in_places(
    photos: Sequence[Path], places: Sequence[Path], suffixes: Sequence[str], attribute: str | None, report: bool
) -> Found:
    entries: list[tuple[str, Source]] = []
    names: list[str] = []
    for place in places:
        if place.is_dir():
            files = sorted(walk(place, frozenset(suffixes)), key=lambda file: -suffixes.index(file.suffix.lower()))
            by_stem = {os.path.splitext(file)[0]: file for file in files if file.name != "classes.txt"}
            entries += [(stem, Source(file)) for stem, file in by_stem.items()]
        else:
            collection = read_collection(place, attribute)
            names += collection.names
            entries += [
                (f"{place.parent}/{place.stem}/{name}", Source(place, sheet)) for name, sheet in collection.photos
            ]
    sources, orphans = _pair(photos, entries) if entries else ({}, [])
    if orphans and report:
        warn(f"{len(orphans)} labels have no photo in the dataset and are not used: {some(orphans, 3)}.")
    return Found(sources, list(dict.fromkeys(names)))


def _pair(photos: Iterable[Path], entries: list[tuple[str, Source]]) -> tuple[dict[Path, Source], list[str]]:
    """Match by stem. Among equal stems, the pair whose paths have most parts in common wins; a tie is an error."""
    by_stem, claims = defaultdict(list), defaultdict(list)
    for photo in dict.fromkeys(photos):
        by_stem[_normal(photo.stem)].append(photo)
    orphans = []
    for path, source in entries:
        parts = _normal(path).replace("\\", "/").split("/")
        stem, suffix = os.path.splitext(parts[-1])
        rivals = by_stem.get(stem if suffix.lower() in SUFFIXES else parts[-1], [])
        if not rivals:
            orphans.append(parts[-1])
            continue
        words = {part.removeprefix("instances_") for part in parts}
        likeness = [len(words.intersection(photo.parts)) for photo in rivals]
        best = [photo for photo, score in zip(rivals, likeness, strict=True) if score == max(likeness)]
        if best[0].parent != best[-1].parent:
            raise UserError(
                f"{source.file}: {parts[-1]} could be {best[0]} or {best[-1]}. Rename one, with its labels."
            )
        for photo in best:
            claims[photo].append((max(likeness), source))
    sources = {}
    for photo, rivalry in claims.items():
        top = max(score for score, _ in rivalry)
        first, *others = (source for score, source in rivalry if score == top)
        if others:
            raise UserError(f"{photo} has labels in both {first.file} and {others[0].file}. Keep one set.")
        sources[photo] = first
    return sources, orphans


def _normal(name: str) -> str:
    """macOS and other systems spell accented letters differently, and an ASCII locale escapes them."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="surrogateescape"))
