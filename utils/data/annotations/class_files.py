"""The lists of class names that labelling tools save with YOLO labels, whose rows hold only numbers."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from weedling.utils.class_names import WILDCARD, ClassResolver
from weedling.utils.console import first_few, say, warn
from weedling.utils.data.annotations.json_formats import load_json
from weedling.utils.errors import UserError
from weedling.utils.files import read_text
from weedling.utils.imaging.decoding import SUFFIXES
from weedling.utils.yamls import read_yaml

# In order of preference. Any other *.names or *.labels file comes after them.
CLASS_FILES = (
    *("classes.txt", "obj.names", "_darknet.labels", "notes.json", "labels.txt", "_classes.txt", "class_names.txt"),
    *("class_list.txt", "label_list.txt", "labelmap.txt", "names.txt"),
)
# labelImg starts every classes.txt with these, unless its predefined_classes.txt was edited.
LABELIMG_STOCK = (
    *("dog", "person", "cat", "tv", "car", "meatballs", "marinara sauce", "tomato soup", "chicken noodle soup"),
    *("french onion soup", "chicken breast", "ribs", "pulled pork", "hamburger", "cavity"),
)


@dataclass(frozen=True)
class ClassFile:
    file: Path
    names: dict[int, str]

    def declared(self) -> list[str]:
        """The names in order of id, without labelImg's stock classes."""
        names = [self.names[number] for number in sorted(self.names)]
        stock = len(LABELIMG_STOCK)
        return names[stock:] if len(names) > stock and tuple(names[:stock]) == LABELIMG_STOCK else names


def class_files(folder: Path, root: Path, dataset_file: Path) -> Iterator[ClassFile]:
    """The class lists for a folder of labels, nearest first: in it and above it, as far as the dataset's root."""
    depth = len(folder.relative_to(root).parts) if folder.is_relative_to(root) else 2
    for place in (folder, *folder.parents[: max(1, depth)]):
        listing = os.listdir(place) if os.access(place, os.R_OK) else []
        present = {name.lower(): name for name in listing if not name.startswith(".")}
        others = sorted(name for name in present if name.endswith((".names", ".labels")))
        for name in dict.fromkeys((*CLASS_FILES, *others, "data.yaml")):
            if name in present and (file := place / present[name]).is_file() and file != dataset_file:
                names = _exported_names(file, dataset_file) if name == "data.yaml" else read_class_file(file)
                if names:
                    yield ClassFile(file, names)


def read_class_file(file: Path) -> dict[int, str]:
    """Names by their number. Empty if the file holds something else, such as boxes or a list of photos."""
    if file.suffix == ".json":  # Label Studio's
        content = load_json(file)
        categories = content.get("categories") if isinstance(content, dict) else None
        entries = [entry for entry in categories or () if isinstance(entry, dict) and "name" in entry]
        return {int(entry["id"]): str(entry["name"]) for entry in entries if str(entry.get("id")).isdecimal()}
    text = read_text(file)
    if "\0" in text:
        raise UserError(f"{file} is not UTF-8 text. Save the file as UTF-8.")
    lines = [line.strip(" \t\ufeff\xa0,;") for line in text.split("\n")]
    lines = [
        line for line in lines if line and not line.startswith("# ") and line not in ("__ignore__", "_background_")
    ]
    if any(re.fullmatch(r"([-\d.e]+\s+){4,}[-\d.e]+", line) or Path(line).suffix.lower() in SUFFIXES for line in lines):
        return {}
    if len(lines) == 1:
        lines = re.split("[,;\t]", lines[0].strip("[]"))
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d+)[\s:,;=]+(.+)", line))]
    if sorted(int(match[1]) for match in numbered) == list(range(len(lines))):
        lines = [match[2] for match in sorted(numbered, key=lambda match: int(match[1]))]
    return {number: line.strip().strip("\"'") for number, line in enumerate(lines)}


def _exported_names(file: Path, dataset_file: Path) -> dict[int, str]:
    """The names in an export's data.yaml. One beside the dataset YAML may be stale, and counts only if Roboflow's."""
    try:
        content = read_yaml(file, as_text=True)
    except UserError:
        return {}
    names = content.get("names") if file.parent != dataset_file.parent or "roboflow" in content else None
    if isinstance(names, dict):
        return {int(key): str(name) for key, name in names.items() if key.isdecimal()}
    return dict(enumerate(map(str, names))) if isinstance(names, list) else {}


class ClassIdMap:
    """What the class numbers in one folder of YOLO labels mean.

    The nearest class file that shares a name with the dataset decides. Without one they are indexes into `names`.
    """

    def __init__(self, files: Iterator[ClassFile], classes: ClassResolver, reported: set[str]) -> None:
        self.classes, self.reported = classes, reported
        self.nearest: ClassFile | None = None
        self.listed: ClassFile | None = None
        for each in files:
            self.nearest = self.nearest or each
            if any(map(classes.knows, each.names.values())):
                self.listed = each
                break
        listed = self.listed.names if self.listed else {}
        self.same_order = all(classes.resolve(name, "") == at for at, name in listed.items() if classes.knows(name))
        if self.listed and not self.same_order and self._first_time(str(self.listed.file)):
            say(f"Class numbers are read with the names in {self.listed.file}.")

    def name(self, number: int, where: str) -> str | int:
        """The class's name, or its index into the dataset's names."""
        count = len(self.classes.names)
        if not self.listed or number not in self.listed.names:
            if self.nearest and not (self.same_order and 0 <= number < count):
                listed = self.listed or self.nearest
                meaning = repr(listed.names[number]) if number in listed.names else "not listed"
                raise UserError(
                    f"{where}: class {number} is {meaning} in {listed.file}, and `names` has "
                    f"{first_few(self.classes.names, 12)}. Make the two agree."
                )
            return number
        name = self.listed.names[number]
        if self.classes.knows(name) or self.classes.knows(WILDCARD):
            return name
        if self.same_order and len(self.listed.names) == count and number < count:  # The YAML renames this class.
            line = f"Class {number} is {name!r} in {self.listed.file}, and is read as {self.classes.names[number]!r}."
            if self._first_time(line):
                warn(f"{line} To confirm that, add it to `aliases`.")
            return number
        self.classes.resolve(name, f"{where} (class {number} of {self.listed.file})")
        return name

    def _first_time(self, message: str) -> bool:
        is_new = message not in self.reported
        self.reported.add(message)
        return is_new
