"""File locks that say who holds them. A lock is free once every process that has its descriptor is gone."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

from pytest_abgate.errors import RunError


class Lock:
    """An exclusive `flock` on one file."""

    def __init__(self, path: Path, what: str, *, ours: bool = True) -> None:
        """Prepare the lock without taking it. `what` is how messages name the thing that it guards.

        A file that is not `ours` belongs to other jobs too, so nothing is written into it.
        """
        self.path = path
        self.what = what
        self.fd: int | None = None
        self._ours = ours

    def try_take(self, holder: str) -> bool:
        """Take the lock if it is free, and return whether it was. `holder` is how other runs will name us."""
        fd = self._open()
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return False
        self.fd = fd
        if self._ours:
            with contextlib.suppress(OSError):
                os.ftruncate(fd, 0)
                os.write(
                    fd, f"{holder} (pid {os.getpid()}, uid {os.getuid()}, since {time.strftime('%F %T')})".encode()
                )
        return True

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_NOFOLLOW if self._ours else os.O_RDONLY
        try:
            # O_CREAT on another user's file in a sticky folder is refused, so it is used only for a new file.
            with contextlib.suppress(FileExistsError):
                fd = os.open(self.path, flags | os.O_CREAT | os.O_EXCL, 0o666)
                os.fchmod(fd, 0o666)
                return fd
            return os.open(self.path, flags)
        except OSError as error:
            raise RunError(f"cannot open {self.path} to lock {self.what}: {error.strerror}.") from None

    def holder(self) -> str:
        """Describe who holds the lock, from the note in its file or else from /proc/locks."""
        with contextlib.suppress(OSError):
            if self._ours and (note := self.path.read_text(errors="replace")[:300]):
                return note
            inode = f":{self.path.stat().st_ino}"
            for fields in map(str.split, Path("/proc/locks").read_text().splitlines()):
                if fields[1] == "FLOCK" and fields[5].endswith(inode):
                    return f"pid {fields[4]}"
        return "another process"

    def release(self) -> None:
        """Close our descriptor without unlocking. A supervisor that shares it keeps the lock while its tree lives."""
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None
