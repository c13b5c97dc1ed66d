"""Where we keep what outlives one run."""

import contextlib
import hashlib
import os
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.files import write_atomically


def lock_dir() -> Path:
    """The folder of the locks, which all users of the host share. It ignores TMPDIR, which often differs by job."""
    path = Path(os.environ.get("ABGATE_LOCK_DIR") or "/tmp/abgate-locks")
    with contextlib.suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(0o1777)
    return path


def state_dir(name: str) -> Path:
    """A folder private to this user, because its files say which processes to kill and which servers to trust."""
    root = lock_dir() / f"user-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise InputError(f"{root} belongs to another user. Have it removed, or set ABGATE_LOCK_DIR.")
    (root / name).mkdir(exist_ok=True)
    return root / name


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abgate"


def cached_file(folder: str, suffix: str, text: str) -> Path:
    """Return a file in the cache that holds this text. It is named after the text's hash, and written only once."""
    path = cache_dir() / folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}{suffix}"
    try:
        if not path.exists():
            write_atomically(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write to {path.parent}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return path
