"""Removing an earlier run's results from a folder that --exist-ok reuses, so that they can't pass for the new run's."""

import json
import threading
from pathlib import Path

RUN_FILES = (
    "cover.csv",
    "detections.geojson",
    "predictions.csv",
    "predictions.json",
    "skipped.txt",
    "tracks.csv",
    *(f"spray_map.{suffix}" for suffix in ("geojson", "shp", "shx", "dbf", "prj", "png")),
)
LIST_NAME = ".survey_files"


class Manifest:
    """Lists the pictures and label files that a survey writes. Other runs' are kept, since users gather them."""

    def __init__(self, folder: Path, is_survey: bool) -> None:
        self._folder, self._is_survey, self._list = folder, is_survey, folder / LIST_NAME
        self._lock = threading.Lock()

    def remove_earlier(self) -> None:
        listed = self._list.read_text("ascii", "replace").splitlines() if self._list.exists() else []
        names = [json.loads(line) for line in listed if line.endswith('"')]  # A full disk may cut the last line.
        for name in (*RUN_FILES, *names, LIST_NAME):
            file = self._folder / name
            if file.parent.resolve().is_relative_to(self._folder.resolve()):
                file.unlink(missing_ok=True)

    def path(self, name: str) -> Path:
        """The place of a file that is about to be written. Any thread may call this."""
        if self._is_survey:
            with self._lock, self._list.open("a", encoding="ascii") as stream:
                stream.write(json.dumps(name) + "\n")
        return self._folder / name
