"""One NumPy archive, with a JSON header and no pickle, that is replaced whole or not at all."""

from __future__ import annotations

import json
import os
import stat
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cvxonline.core.errors import Error
from cvxonline.saving.values import decode, encode

FORMAT, VERSIONS = "cvxonline", {"result": 1, "live run": 2}
_READERS = {"result": "co.load(path)", "live run": "problem.resume(path, learner)"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, TypeError, RuntimeError)


class FileError(Error):
    """A file cannot be written, or is not the saved work that was asked for."""


def write_file(path: str | PathLike[str], kind: str, content: dict[str, Any]) -> None:
    """Write beside the target and then rename, so that a crash leaves any earlier file whole."""
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "version": VERSIONS[kind],
        "kind": kind,
        "written_by": version("cvxonline"),
        "content": encode(content, arrays),
    }
    arrays["header"] = np.frombuffer(json.dumps(header, allow_nan=False).encode(), dtype=np.uint8)
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        try:
            with _created(draft, like=target) as file:
                np.savez(file, allow_pickle=False, **arrays)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror}. Nothing is lost; save to another path."
        ) from None


@contextmanager
def _created(draft: Path, like: Path) -> Iterator[BinaryIO]:
    """A new file that ends with the mode and the owners of `like`, if there is such a file."""
    earlier = like.stat() if like.exists() else None
    # Private while it is written, since a reader who opens it now could go on reading later.
    with open(draft, "xb", opener=partial(os.open, mode=0o600 if earlier else 0o666)) as file:
        yield file
    if earlier:
        if os.name == "posix":
            for owners in (-1, earlier.st_gid), (earlier.st_uid, -1):
                with suppress(OSError):  # not everyone may give a file away
                    os.chown(draft, *owners)
        draft.chmod(stat.S_IMODE(earlier.st_mode))


def read_file(path: str | PathLike[str], kind: str) -> dict[str, Any]:
    """The content of a file of this kind."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
            _check_header(path, header, kind)
            return decode(header["content"], archive)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise FileError(
            f"{path} is truncated or damaged, or was not saved by cvxonline ({error}). Use an "
            "earlier copy."
        ) from None


def _check_header(path: str | PathLike[str], header: dict[str, Any], kind: str) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise FileError(f"{path} was not saved by cvxonline: it has no header.")
    if header["version"] > (known := VERSIONS.get(header["kind"], 0)):
        raise FileError(
            f"{path} is in format version {header['version']}, which is newer than the version "
            f"{known} that this cvxonline reads. Upgrade cvxonline."
        )
    if header["kind"] != kind:
        raise FileError(
            f"{path} holds a {header['kind']}, not a {kind}. Open it with "
            f"{_READERS[header['kind']]}."
        )
