"""Reading text, writing files atomically, and choosing where they go."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from weedling.utils.errors import UserError

PACKAGE = Path(__file__).resolve().parent.parent


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{file}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Can't read {file}: {error.strerror}.") from None


def write_atomic(file: Path, content: str | bytes | memoryview) -> None:
    """Write a temporary file and rename it, so that a crash or a full disk leaves the previous file as it was."""
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary = file.with_name(f".{file.name}.part")
    try:
        with temporary.open("wb") as stream:
            stream.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(file)
    except OSError as error:
        raise UserError(f"Can't write {file}: {error.strerror}. Any earlier version of it is unchanged.") from None
    finally:
        temporary.unlink(missing_ok=True)


def user_cache() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("WEEDLING_CACHE") or user_cache_path("weedling", appauthor=False))


def new_run_folder(project: str, name: str, exist_ok: bool, protected: Iterable[Path] = ()) -> Path:
    """Make project/name, or name2, name3 and so on when it is taken. It may not lie inside a `protected` folder."""
    first = Path(project).expanduser() / name
    refuse_inside(first, protected, "--project")
    first.parent.mkdir(parents=True, exist_ok=True)
    for count in itertools.count(1):
        folder = Path(f"{first}{count}") if count > 1 else first
        try:
            folder.mkdir(exist_ok=exist_ok)
            break
        except FileExistsError:
            continue
    return folder


def refuse_inside(folder: Path, protected: Iterable[Path], flag: str) -> None:
    real = folder.resolve()
    for data in protected:
        if real.is_relative_to(data.resolve()):
            raise UserError(f"{folder} is inside {data}, which holds your data. Give a {flag} outside it.")


def write_skipped(folder: Path, skipped: Mapping[Path, str]) -> None:
    """skipped.txt lists the photos that could not be read, with the reasons, when there are any."""
    (folder / "skipped.txt").unlink(missing_ok=True)
    if skipped:
        write_atomic(folder / "skipped.txt", "".join(f"{file}\t{why}\n" for file, why in sorted(skipped.items())))
