"""Finding a weights file, by its path or by its name: the shipped start's, or a YOLOv5 release's."""

from pathlib import Path

from weedling.utils.errors import UserError
from weedling.utils.files import PACKAGE, user_cache

RELEASE_URL = "https://github.com/ultralytics/yolov5/releases/download/v7.0/"
RELEASES = tuple(f"yolov5{size}.pt" for size in "nsmlx")
PLANTS = "plants"  # The start that is shipped. models/plants.md is its model card.
PLANTS_FILE = PACKAGE / "models" / "plants.pt"


def find_weights(name: str) -> Path:
    """The file at `name`. A release's name is downloaded once, into the user's cache."""
    given = Path(name).expanduser()
    if name == PLANTS and not given.is_file():  # A folder of that name is far likelier to hold photos.
        return PLANTS_FILE
    if name and given.exists():
        return given
    release = name.removesuffix(".pt") + ".pt"
    if release not in RELEASES:
        known = ", ".join((PLANTS, *RELEASES))
        raise UserError(f"There are no weights at {name!r}. Give --weights a file, or one of {known}.")
    file = user_cache() / "weights" / release
    if not file.exists():
        from weedling.utils.download import download

        download(RELEASE_URL + release, file)
    return file
