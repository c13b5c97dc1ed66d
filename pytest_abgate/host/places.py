"""Where we keep what outlives one run."""

import contextlib
import hashlib
import os
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.files import write_atomically


def lock_dir() -> Path:
    """Shared by all users of the host. It ignores TMPDIR, which often differs from job to job."""
    path = Path(os.environ.get("ABGATE_LOCK_DIR") or "/tmp/abgate-locks")
    with contextlib.suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(0o1777)
    return path


def state_dir(name: str) -> Path:
    """Private to this user, since it says which processes to kill and which servers to trust."""
    root = lock_dir() / f"user-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise InputError(f"{root} belongs to another user. Have it removed, or set ABGATE_LOCK_DIR.")
    (root / name).mkdir(exist_ok=True)
    return root / name


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abgate"


def cached_file(folder: str, suffix: str, text: str) -> Path:
    """A file that holds this text, named after it."""
    path = cache_dir() / folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}{suffix}"
    try:
        if not path.exists():
            write_atomically(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write to {path.parent}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return path
