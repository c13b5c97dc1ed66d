"""Finds programs, their packages and their builds, without paying for their start-up."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import cache_dir

_LONGEST_LAUNCHER = 2000
_SHEBANG = re.compile(r"#!(?:/usr/bin/env )?(\S*python[\d.]*)\s|#!/bin/sh\n.{3}exec. ['\"]?(.+?python[\d.]*)['\" ]")
"""A launcher names its interpreter on its first line, or on its second if the path is long."""
_FIND_PACKAGE = """
import importlib.util, sys
spec = importlib.util.find_spec(sys.argv[1])
print([*(spec.submodule_search_locations or ()), spec.origin][0])
"""


_LAUNCHER = re.compile(r"^\s*from (\w+)[\w.]* import (\w+)\n.*sys\.exit\(\2\b", re.MULTILINE | re.DOTALL)
_CODE = re.compile(r"[^.]+(.*\.(py|so)(\.\d+)*)?")
"""The names of sources, libraries and executables. Some packages write other files into their own folders."""
_OUR_PACKAGES = ("pytest_abgate", "abgate_scripted")


def search_path(venv: Path | None) -> str:
    """The PATH on which an arm's programs are looked for: the `venv`, our PATH, and then our own environment.

    Our own environment is there so that `.venv/bin/pytest` finds `.venv/bin/smg` without being activated.
    """
    folders = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    return os.pathsep.join([str(venv / "bin"), *folders] if venv else folders)


def find(name: str, venv: Path | None) -> Path | None:
    found = shutil.which(name, path=search_path(venv))
    return Path(os.path.abspath(found)) if found else None


@dataclass(frozen=True)
class Installed:
    """A program that was found on this host, and that can be asked about itself and its packages."""

    path: Path
    environment: Mapping[str, str]
    """The variables with which `ask` runs the program."""

    @property
    def _site_folders(self) -> list[Path]:
        """The folders of packages in the Python environment whose `bin` holds this program."""
        # An environment's own Python is a link that leads out of it.
        root = (self.path if self.path.name.startswith("python") else self.path.resolve()).parent.parent
        return list(root.glob("lib*/python*/*-packages"))

    def distribution(self, name: str) -> importlib.metadata.Distribution | None:
        """Find a distribution in this program's environment."""
        return next(iter(importlib.metadata.distributions(name=name, path=list(map(str, self._site_folders)))), None)

    def packages(self) -> set[str]:
        """Every distribution in this program's environment, by its name and version, such as `torch-2.9.1`."""
        return {each.stem for folder in self._site_folders for each in folder.glob("*.dist-info")}

    def lacks(self, name: str, search_path: str) -> bool:
        """Whether a distribution is missing from this program's environment. `search_path` is its PYTHONPATH."""
        if self.distribution(name):
            return False
        # Its Python also finds what comes from a .pth file, from PYTHONPATH or from the system.
        python = Installed(self.path.resolve().with_name("python"), {**self.environment, "PYTHONPATH": search_path})
        module = name.replace("-", "_")
        return python.ask("-P", "-c", f"import importlib.util as u; assert u.find_spec({module!r})") is None

    @property
    def python(self) -> Path | None:
        """The interpreter that this program is, or that its launcher names. It is None for any other program."""
        if self.path.name.startswith("python"):
            return self.path
        found = _SHEBANG.match(self.head)
        return find(found[1] or found[2], None) if found else None

    @property
    def head(self) -> str:
        """The start of the program's file, which holds the whole of a launcher."""
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            return file.read(_LONGEST_LAUNCHER).decode(errors="replace")
        return ""

    def package_folder(self, module: str, search_path: str) -> Path | None:
        """Find where this program would import a package or module from, which may be the user's own checkout."""
        if self.python is None:
            return None
        python = Installed(self.python, {**self.environment, "PYTHONPATH": search_path})
        found = python.ask("-P", "-c", _FIND_PACKAGE, module)
        return Path(found.strip()) if found else None

    def ask(self, *arguments: str) -> str | None:
        """Run the program with quick, harmless arguments. Return its output, or None if it fails or takes long."""
        try:
            changed = self.path.stat().st_ctime_ns
        except OSError:
            return None
        return _output((str(self.path), *arguments), tuple(self.environment.items()), changed)

    def version_in_metadata(self) -> str | None:
        """Find the version of the distribution that is named like this program, without running the program."""
        installed = self.distribution(self.path.name)
        return installed.version if installed else None

    def version(self, package: str) -> str | None:
        """Find the program's version. The package's metadata comes first, as `vllm --version` takes many seconds."""
        if installed := self.distribution(package):
            return installed.version
        if self.path.name.startswith("python"):
            # It also finds what comes from a .pth file or from the system.
            answer = self.ask("-P", "-c", f"import importlib.metadata as m; print(m.version({package!r}))")
            return answer and answer.strip()
        found = re.search(r"\d+\.\d+[\w.+-]*", self.ask("--version") or "")
        return found[0] if found else None


@functools.cache
def _output(argv: tuple[str, ...], environment: tuple[tuple[str, str], ...], changed: int) -> str | None:
    """Run a program. `changed` is the time of its file, so that a rebuilt program is asked again."""
    try:
        answer = subprocess.run(argv, env=dict(environment), stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return answer.stdout.decode(errors="replace") if answer.returncode == 0 else None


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


def own_program(module: str, *arguments: str) -> tuple[str, ...]:
    """The command that runs one of our modules, such as `scripted.server`, in the current interpreter."""
    return (sys.executable, "-P", "-m", f"pytest_abgate.{module}", *arguments)
