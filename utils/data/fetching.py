"""Downloading and unpacking a published dataset."""

import shutil
import tarfile
import zipfile
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote, urlsplit

from weedling.utils.console import say
from weedling.utils.data.spec import Archive, DatasetSpec
from weedling.utils.download import download, has_checksum
from weedling.utils.errors import UserError
from weedling.utils.optional import require

MAX_MEMBERS = 2_000_000
ARCHIVE_SUFFIXES = (".zip", ".7z", ".tar", ".gz", ".tgz", ".bz2", ".xz")


def missing_data_error(spec: DatasetSpec, root: Path) -> UserError:
    info = spec.download_info
    assert info
    expected = next(entry for part in ("train", "labeled", "val") for entry in spec.parts[part]).partition("#")[0]
    automatic = ", or add --download" if info.archives and not _occupied(root) else ""
    return UserError(
        f"The data of {spec.file.name} is not in {root}. Get it from {info.page} (size: {info.size}; "
        f"licence: {info.licence}) and unpack it so that {root / expected} exists{automatic}."
    )


def fetch(spec: DatasetSpec, root: Path) -> None:
    """Download and unpack into `root`, which is created only on success. Archives are kept beside it, and reused."""
    assert spec.download_info
    if _occupied(root) or not spec.download_info.archives:
        return
    say(f"Fetching {spec.file.stem} ({spec.download_info.size}). Its licence: {spec.download_info.licence}.")
    files = [root.parent / _file_name(archive) for archive in spec.download_info.archives]
    if any(file.suffix == ".7z" for file in files):
        require("py7zr", f"Unpacking {spec.file.stem}")
    for archive, file in zip(spec.download_info.archives, files, strict=True):
        if not file.exists():
            download(archive.url, file, archive.checksum)
        elif archive.checksum and not has_checksum(file, archive.checksum):
            raise UserError(f"{file} doesn't match its checksum, {archive.checksum}. Remove it and run again.")
    if files[0].suffix == ".rar":
        raise UserError(f"The RAR files are downloaded. Unpack them with: unrar x {files[0]} {root}/")
    staging = root.with_name(f".{root.name}.unpacking")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        for file in files:
            say(f"Unpacking {file}")
            unpack(file, staging)
        top = list(staging.iterdir())
        if root.exists():
            root.rmdir()
        (top[0] if [entry.name for entry in top] == [root.name] else staging).rename(root)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    say(f"The data is in {root}. The downloaded files beside it may be deleted.")


def unpack(file: Path, folder: Path) -> None:
    """Every member is checked before any is written."""
    try:
        if file.suffix not in ARCHIVE_SUFFIXES:
            shutil.copy(file, folder)
        elif file.suffix == ".zip":
            with zipfile.ZipFile(file) as zipped:
                _check(file, folder, [(m.filename, m.file_size, True) for m in zipped.infolist()])
                zipped.extractall(folder)
        elif file.suffix == ".7z":
            _unpack_7z(file, folder)
        else:
            _unpack_tar(file, folder)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise _damaged(file, error) from None


def _unpack_7z(file: Path, folder: Path) -> None:
    py7zr = require("py7zr", f"Unpacking {file.name}")
    try:
        with py7zr.SevenZipFile(file) as seven:
            members = [(m.filename, m.uncompressed, not (m.is_symlink or m.is_junction)) for m in seven.files]
            _check(file, folder, members)
            seven.extractall(folder)
    except py7zr.exceptions.ArchiveError as error:
        raise _damaged(file, error) from None


def _unpack_tar(file: Path, folder: Path) -> None:
    """Contents only, never owners or modes. `extractall` has no `filter` for that in Debian 12's Python, 3.11.2."""
    with tarfile.open(file) as tar:
        _check(file, folder, [(m.name, m.size, m.isfile() or m.isdir()) for m in tar])
        for member in tar:
            path, content = folder / member.name, tar.extractfile(member)
            (path.parent if content else path).mkdir(parents=True, exist_ok=True)
            if content:
                with path.open("wb") as stream:
                    shutil.copyfileobj(content, stream)


def _damaged(file: Path, error: Exception) -> UserError:
    return UserError(f"{file} is damaged or not an archive ({error}). Remove it and run again.")


def _check(file: Path, folder: Path, members: list[tuple[str, int, bool]]) -> None:
    """Members are (name, bytes, whether it is a plain file or folder)."""
    for name, _, plain in members:
        path = PureWindowsPath(name)  # It accepts both kinds of slash.
        if not plain or path.anchor or ".." in path.parts:
            raise UserError(f"{file} is refused: its member {name!r} is a link, or leads out of the dataset's folder.")
    if len(members) > MAX_MEMBERS:
        raise UserError(f"{file} is refused: it holds more than {MAX_MEMBERS:,} files.")
    needed, free = sum(size or 0 for _, size, _ in members), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(f"{file} unpacks to {needed / 1e9:.1f} GB, and {folder.parent} has {free / 1e9:.1f} GB free.")


def _file_name(archive: Archive) -> str:
    """The last part of the URL that has a suffix."""
    parts = PureWindowsPath(unquote(urlsplit(archive.url).path)).parts
    return next((part for part in reversed(parts) if Path(part).suffix), "download.zip")


def _occupied(root: Path) -> bool:
    return root.exists() and any(root.iterdir())
