"""The checksums that exported models carry, so that a damaged copy is refused. Exports of 0.1.0 have none.

An ONNX file or a metadata YAML holds its own SHA-256, computed with that field's digits set to zero. The field comes
before the metadata that loading needs, so a run of damaged bytes can't remove it and leave a model that loads.
"""

import hashlib
import zipfile
from collections.abc import Iterable
from pathlib import Path

import yaml

from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.inference.info import ModelInfo
from weedling.utils.yamls import read_yaml

PREFIX = b"weedling-sha256:"
BLANK = PREFIX.decode() + "0" * 64


def sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def with_checksum(content: bytes) -> bytes:
    """`content` with its checksum field filled in. Content without that field is returned as it is."""
    before, prefix, rest = content.partition(PREFIX)
    if not prefix:
        return content
    digest = hashlib.sha256(b"".join([before, BLANK.encode(), rest[64:]])).hexdigest()
    return b"".join([before, prefix, digest.encode(), rest[64:]])


def read_verified(file: Path) -> bytes:
    content = file.read_bytes()
    if with_checksum(content) != content:
        raise _damaged(file)
    return content


def add_checksums(metadata: Path, parts: Iterable[Path], source: str) -> None:
    """Record a model's files in its metadata YAML, by suffix so that they may be renamed.

    `source` is the SHA-256 of the weights that it was exported from.
    """
    header = {"checksum": BLANK, "source": source, "sha256": {part.suffix: sha256(part) for part in parts}}
    write_atomic(metadata, with_checksum(yaml.safe_dump(header, sort_keys=False).encode() + metadata.read_bytes()))


def verified_info(file: Path, metadata: Path) -> ModelInfo:
    """The metadata of a model that has several files, once all of them match their checksums."""
    if metadata.exists():
        read_verified(metadata)
    info = ModelInfo.read(metadata)
    for suffix, expected in read_yaml(metadata).get("sha256", {}).items():
        part = file.with_suffix(suffix)
        if not part.exists():
            raise UserError(f"{part} is missing. Copy all of the export's files together.")
        if sha256(part) != expected:
            raise _damaged(part)
    return info


def verify_zip(file: Path) -> None:
    """A TorchScript file is a zip archive, whose CRCs PyTorch writes but does not check."""
    with file.open("rb") as stream:
        try:
            intact = zipfile.ZipFile(stream).testzip() is None
        except Exception:  # A damaged header raises zlib's, struct's and Unicode errors as well as BadZipFile.
            intact = False
    if not intact:
        raise _damaged(file)


def _damaged(file: Path) -> UserError:
    return UserError(f"{file} is damaged, or was changed after export: its checksum is wrong. Copy or export it again.")
