"""Writes files so that a crash never leaves half of one."""

import os
import threading
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that a reader finds either what it held before or all of `data`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fdatasync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
