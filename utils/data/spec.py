"""Parses and validates a dataset YAML. docs/datasets.md describes each key."""

import difflib
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weedling.utils.errors import UserError
from weedling.utils.files import PACKAGE, read_text
from weedling.utils.yamls import find_yaml, read_layered

BUILTIN_DATASETS = PACKAGE / "data"
PARTS = ("train", "labeled", "unlabeled", "val", "test")
SPELLINGS = {"labelled": "labeled", "unlabelled": "unlabeled", "valid": "val", "validation": "val"}
CHOICES = {
    "format": (
        *("auto", "yolo", "yolo-polygon", "coco", "voc", "cvat", "via", "labelme", "label-studio", "cropandweed"),
        "mask",
    ),
    "missing": ("unlabeled", "background"),
    "empty": (None, "background", "unlabeled"),
}
KEYS = (*PARTS, *CHOICES, "path", "names", "nc", "labels", "attribute", "min_area", "aliases", "ignore", "drop")
KEYS += ("split", "source", "download", "folds", "synthetic", "crops", "max_gap", "kpt_shape")


@dataclass(frozen=True)
class Archive:
    url: str
    checksum: str | None


@dataclass(frozen=True)
class DownloadInfo:
    """Where a published dataset comes from."""

    page: str
    size: str
    licence: str
    archives: tuple[Archive, ...]


@dataclass(frozen=True)
class DatasetSpec:
    file: Path
    path: str
    parts: dict[str, list[str]]  # The entries under train, val and the other PARTS
    names: list[str]
    labels: list[str]  # Folders and files of annotations
    format: str
    missing: str  # How a photo with no label file is treated: as unlabeled or as background
    empty: str | None  # The same for a photo whose label file is empty
    attribute: str | None  # The VIA region attribute that holds the class
    min_area: float  # Pixels. Smaller plants in a mask become ignored regions.
    max_gap: float | None  # Pixels between mask patches of one plant. None chooses it for each mask.
    keypoint_values: int  # How many numbers follow the box in a YOLO pose row, or 0 if that isn't stated
    aliases: dict[str, list[str]]
    ignore: list[str]
    drop: list[str]
    val_share: float
    group: str  # How photos are grouped for a validation split
    split_seed: str
    download_info: DownloadInfo | None
    folds: str | None  # The file of COCO's standard labelled subsets
    synthetic: bool
    crops: list[str] | None  # The classes not to spray
    from_roboflow: bool


def read_spec(name: str, *folders: Path) -> DatasetSpec:
    """`name` is a YAML file, the name of one in `folders` or data/, or a folder."""
    file, given = _read_values(name, folders)
    return _build_spec(_YamlSection(file, _with_checked_keys(given, file)))


def _read_values(name: str, folders: tuple[Path, ...]) -> tuple[Path, dict[str, Any]]:
    """For a folder, the data.yaml or obj.data in it is read. Without either, its photos are the training set."""
    folder = Path(os.path.abspath(os.path.expanduser(name)))
    named = any(
        (place / f"{name}{suffix}").is_file() for place in (*folders, BUILTIN_DATASETS) for suffix in ("", ".yaml")
    )
    is_folder = folder.is_dir() and not named
    inside = [folder / each for each in ("data.yaml", "obj.data") if (folder / each).is_file()]
    if is_folder and not inside:
        return folder, {"train": folder.name}
    file = inside[0] if is_folder else find_yaml(name, *folders, BUILTIN_DATASETS).absolute()
    return file, _read_darknet(file) if file.suffix == ".data" else read_layered(file, BUILTIN_DATASETS, as_text=True)


def _with_checked_keys(given: dict[str, Any], file: Path) -> dict[str, Any]:
    """Normalise the keys' spelling and drop empty values. Other tools' keys are allowed, but likely typos are not."""
    values = {
        SPELLINGS.get(key.lower(), key.lower()): v for key, v in given.items() if v not in ("", "null", "~", "None")
    }
    # CVAT writes `name: name.txt` for each subset, whatever the user called it.
    subsets = [key for key, value in values.items() if key not in KEYS and str(value).lower().endswith(f"{key}.txt")]
    if subsets and not values.keys() & {"train", "labeled"}:
        values["train"] = [values.pop(key) for key in subsets]
    for key in values.keys() - KEYS:
        if meant := difflib.get_close_matches(key, KEYS, 1, 0.8):
            raise UserError(f"{file}: `{key}` is not a key. Is it `{meant[0]}`?")
    for key, choices in CHOICES.items():
        if values.setdefault(key, choices[0]) not in choices:
            raise UserError(f"{file}: `{key}` is {values[key]!r}. Make it one of {', '.join(filter(None, choices))}.")
    return values


def _build_spec(fields: "_YamlSection") -> DatasetSpec:
    file, values = fields.file, fields.values
    default_drop = ["0"] if values["format"] == "mask" else []  # 0 is a mask's background.
    split, aliases = fields.section("split"), fields.section("aliases")
    if unknown := split.values.keys() - {"val", "group", "seed"}:
        raise UserError(f"{file}: `split` takes val, group and seed, not {unknown.pop()}.")
    spec = DatasetSpec(
        file=file,
        path=fields.text("path") or "",
        parts={part: fields.texts(part) for part in PARTS},
        names=_names(fields),
        labels=fields.texts("labels"),
        format=values["format"],
        missing=values["missing"],
        empty=values["empty"],
        attribute=fields.text("attribute"),
        min_area=fields.number("min_area", 16),
        max_gap=fields.number("max_gap", 0) if "max_gap" in values else None,
        keypoint_values=_keypoint_values(fields),
        aliases={name: aliases.texts(name) for name in aliases.values},
        ignore=fields.texts("ignore"),
        drop=fields.texts("drop") or default_drop,
        val_share=split.number("val", 0.2),
        group=split.text("group") or "auto",
        split_seed=split.text("seed") or "0",
        download_info=_download_info(fields),
        folds=fields.text("folds"),
        synthetic=(fields.text("synthetic") or "").lower() == "true",
        crops=fields.texts("crops") if "crops" in values else None,
        from_roboflow="roboflow" in values,
    )
    if not 0 <= spec.val_share < 1:
        raise UserError(f"{file}: `split: val` is a share below 1, such as 0.2, or 0 to hold nothing out.")
    if not 0 <= (spec.max_gap or 0) < math.inf:
        raise UserError(f"{file}: `max_gap` is a number of pixels, or 0 to join only patches that touch.")
    return spec


def _read_darknet(file: Path) -> dict[str, Any]:
    """Darknet's obj.data, as CVAT exports it, in a dataset YAML's terms. Its class file is found with the labels."""
    lines = (line.partition("#")[0].partition("=") for line in read_text(file).split("\n"))
    return {
        key.strip(): value.strip()
        for key, _, value in lines
        if value.strip().endswith(".txt") and key.strip() != "names"
    }


def _keypoint_values(fields: "_YamlSection") -> int:
    shape = fields.texts("kpt_shape")
    if shape and not (len(shape) == 2 and shape[0].isdecimal() and shape[1] in ("2", "3")):
        raise UserError(f"{fields.file}: `kpt_shape` is the number of keypoints and of values in each, such as [1, 3].")
    return math.prod(map(int, shape)) if shape else 0


@dataclass(frozen=True)
class _YamlSection:
    """Typed access to one mapping of the YAML, whose scalars are all read as text."""

    file: Path
    values: dict[str, Any]

    def section(self, key: str) -> "_YamlSection":
        if not isinstance(value := self.values.get(key) or {}, dict):
            raise UserError(f"{self.file}: `{key}` should hold `key: value` lines.")
        return _YamlSection(self.file, value)

    def text(self, key: str) -> str | None:
        if not isinstance(value := self.values.get(key), str | None):
            raise UserError(f"{self.file}: `{key}` should be one value.")
        return value

    def texts(self, key: str) -> list[str]:
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise UserError(f"{self.file}: `{key}` should be text or a list of it. Quote what holds a colon or a #.")
        return [item.strip() for item in items]

    def number(self, key: str, default: float) -> float:
        try:
            return float(self.text(key) or default)
        except ValueError:
            raise UserError(f"{self.file}: `{key}` should be a number.") from None


def _names(fields: _YamlSection) -> list[str]:
    names = fields.values.get("names", [])
    if isinstance(names, dict):
        by_index = {key.removesuffix(".0"): name for key, name in names.items()}
        if set(by_index) != set(map(str, range(len(names)))):
            raise UserError(f"{fields.file}: the keys of `names` must be 0 to {len(names) - 1}.")
        names = [by_index[str(index)] for index in range(len(names))]
    if isinstance(names, str) and "," in names:
        raise UserError(f"{fields.file}: put `names` in square brackets: [{names}].")
    names = _YamlSection(fields.file, {"names": names}).texts("names")
    count = fields.number("nc", len(names))
    if not names and 0 < count <= 10_000:
        return [f"class{index}" for index in range(int(count))]
    if count != len(names):
        raise UserError(f"{fields.file}: `nc` is {count:g}, but `names` has {len(names)}. Correct one, or remove `nc`.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UserError(f"{fields.file}: `names` has {twice!r} twice. Give each class its own name.")
    return names


def _download_info(fields: _YamlSection) -> DownloadInfo | None:
    """YOLOv5's `download` key may hold a URL, which is used, or a script, which is never run."""
    source, link = fields.section("source"), fields.values.get("download")
    files = source.values.get("files") or ([link] if re.fullmatch(r"https?://\S+", str(link)) else [])
    archives = []
    for entry in files if isinstance(files, list) else [files]:
        one = _YamlSection(fields.file, entry if isinstance(entry, dict) else {"url": entry})
        url, checksum = one.text("url") or "", one.text("checksum")
        if not re.match("https?://", url) or not re.fullmatch(r"((md5|sha1|sha256):[0-9a-fA-F]+)?", checksum or ""):
            raise UserError(
                f"{fields.file}: a source file needs an http(s) `url`, and a `checksum` is like sha256:<hex>."
            )
        archives.append(Archive(url, checksum))
    if not archives and not source.values:
        return None
    page, size, licence = (source.text(key) or "unknown" for key in ("page", "size", "licence"))
    return DownloadInfo(archives[0].url if archives and page == "unknown" else page, size, licence, tuple(archives))
