"""File writes that a crash or a full disk cannot leave half done."""

import os
import uuid
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def as_bytes(content: bytes | str) -> bytes:
    # A file's name may hold bytes that are no characters.
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_atomically(path: Path, content: bytes | str) -> None:
    """Afterwards `path` holds either all of `content` or what it held before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(as_bytes(content))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
