"""A dataset YAML as lists of photos and a source of labels."""

from dataclasses import dataclass
from pathlib import Path

from weedling.utils.data.annotations.yolo import YoloLabels
from weedling.utils.data.listing import list_photos, local_path
from weedling.utils.data.records import Annotations
from weedling.utils.files import PACKAGE
from weedling.utils.yamls import find_yaml, read_yaml


@dataclass(frozen=True)
class Dataset:
    file: Path
    root: Path
    names: tuple[str, ...]
    train: list[Path]  # Photos whose labels training may use, if they have any
    unlabeled: list[Path]  # Photos whose labels it may not
    val: list[Path]
    test: list[Path]
    annotations: Annotations
    folders: tuple[Path, ...]  # Where its photos and labels are. Nothing is ever written there.
    synthetic: bool


def open_dataset(name: str, download: bool = False) -> Dataset:
    file = find_yaml(name, PACKAGE / "data").absolute()
    values = read_yaml(file, as_text=True)
    root = local_path(values.get("path", ""), file.parent, file)

    def photos(key: str) -> list[Path]:
        entries = values.get(key) or []
        entries = [entries] if isinstance(entries, str) else entries
        return [photo for entry in entries for photo in list_photos(local_path(entry, root, file), root)]

    names = tuple(values["names"].values() if isinstance(values["names"], dict) else values["names"])
    parts = (photos("train") + photos("labeled"), photos("unlabeled"), photos("val"), photos("test"))
    return Dataset(file, root, names, *parts, YoloLabels(len(names)), (), values.get("synthetic") == "true")
