"""Fetching one file, with resume and a checksum."""

import hashlib
import http.client
import urllib.error
import urllib.request
from pathlib import Path

from weedling import __version__
from weedling.utils.console import progress
from weedling.utils.errors import UserError

CHUNK = 1 << 20


def download(url: str, file: Path, checksum: str | None = None) -> None:
    """Fetch `url` to `file`, which appears only once it is complete. `checksum` is `<algorithm>:<hex digits>`."""
    partial = file.with_name(f"{file.name}.part")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        _fetch_rest(url, partial)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"Can't download {url} ({getattr(error, 'reason', error)}). "
            f"Run again to continue, or fetch it yourself and save it as {file}."
        ) from None
    if checksum and not has_checksum(partial, checksum):
        partial.unlink()
        raise UserError(f"The download of {url} doesn't match its checksum, {checksum}, and was removed. Run again.")
    partial.replace(file)


def has_checksum(file: Path, checksum: str) -> bool:
    algorithm, expected = checksum.split(":")
    digest = hashlib.new(algorithm)
    with file.open("rb") as stream:
        while chunk := stream.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest() == expected.lower()


def _fetch_rest(url: str, partial: Path) -> None:
    offset = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"User-Agent": f"weedling/{__version__}"})  # Zenodo refuses Python's.
    if offset:
        request.add_header("Range", f"bytes={offset}-")
    try:
        response = urllib.request.urlopen(request, timeout=30)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and offset:
            return  # Nothing is left to fetch.
        raise
    if response.status != http.HTTPStatus.PARTIAL_CONTENT:  # The server sends the whole file.
        offset = 0
    total = None if response.length is None else offset + response.length
    bar = progress(None, partial.stem, total=total, initial=offset, unit="B", unit_scale=True)
    with response, partial.open("ab" if offset else "wb") as stream, bar:
        while chunk := response.read(CHUNK):
            bar.update(stream.write(chunk))
    if total is not None and partial.stat().st_size < total:
        raise ConnectionError("the connection closed early")
