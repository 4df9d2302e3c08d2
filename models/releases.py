"""Finding a weights file, by its path or by the name of a YOLOv5 release."""

from pathlib import Path

from weedling.utils.errors import UserError
from weedling.utils.files import user_cache

RELEASE_URL = "https://github.com/ultralytics/yolov5/releases/download/v7.0/"
RELEASES = tuple(f"yolov5{size}.pt" for size in "nsmlx")


def find_weights(name: str) -> Path:
    """The file at `name`. A release's name is downloaded once, into the user's cache."""
    given = Path(name).expanduser()
    if name and given.exists():
        return given
    release = name.removesuffix(".pt") + ".pt"
    if release not in RELEASES:
        raise UserError(f"There are no weights at {name!r}. Give --weights a file, or one of {', '.join(RELEASES)}.")
    file = user_cache() / "weights" / release
    if not file.exists():
        from weedling.utils.download import download

        download(RELEASE_URL + release, file)
    return file
