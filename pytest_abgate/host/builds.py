"""Tells two builds of one version apart, by a hash of a program's executable or of its package's code."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import cache_dir
from pytest_abgate.host.programs import Installed

_LAUNCHER = re.compile(r"^\s*from (\w+)[\w.]* import (\w+)\n.*sys\.exit\(\2\b", re.MULTILINE | re.DOTALL)
_CODE = re.compile(r"[^.]+(.*\.(py|so)(\.\d+)*)?")
"""The names of sources, libraries and executables. Some packages write other files into their own folders."""
_OUR_PACKAGES = ("pytest_abgate", "abgate_scripted")


def build_of(root: Path) -> str | None:
    """Hash an executable or a package's code, or return None if it cannot be read."""
    try:
        files = sorted(_code_in(root)) if root.is_dir() else [str(root)]
        stats = [(file, (stat := os.stat(file)).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
        # Reading vLLM's files takes seconds, so the hash is kept for as long as none of them is touched.
        kept = cache_dir() / "builds" / hashlib.sha256(ascii(stats).encode()).hexdigest()
        if kept.exists():
            return kept.read_text(encoding="utf-8")
        build = _hash(root, files)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        write_atomically(kept, build.encode())
    return build


def find_code(program: Installed, arguments: Sequence[str], search_path: str) -> Path | None:
    """Find the executable, the script or the package that holds a program's code. `search_path` is its PYTHONPATH."""
    if not program.path.name.startswith("python"):
        launcher = _LAUNCHER.search(program.head) if program.python else None
        return (launcher and program.package_folder(launcher[1], search_path)) or program.path
    first = next((place for place, word in enumerate(arguments) if not word.startswith("-")), None)
    if first is None:
        return None
    if "-m" not in arguments[:first]:
        return Path(arguments[first]) if os.path.isfile(arguments[first]) else None
    package = arguments[first].partition(".")[0]
    return None if package in _OUR_PACKAGES else program.package_folder(package, search_path)


def _code_in(package: Path) -> Iterator[str]:
    for folder, _, names in os.walk(package):
        yield from (os.path.join(folder, name) for name in names if _CODE.fullmatch(name))


def _hash(root: Path, files: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for name in files:
        with open(name, "rb") as file:
            digest.update(os.fsencode(os.path.relpath(name, root)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
