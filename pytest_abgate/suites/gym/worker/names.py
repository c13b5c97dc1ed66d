"""The names by which a leg can choose among Gym's configs."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

_DECLARES_A_BENCHMARK = re.compile(r"\btype: *[\"']?benchmark\b")


@functools.cache
def config_files() -> dict[str, Path]:
    """Find Gym's configs, by domain name. Benchmarks win over environments, and the user's folder over Gym's.

    A server's config can always be named as `server/config`, and an environment as `environments/name`.
    """
    import nemo_gym

    found: dict[str, Path] = {}
    for root in nemo_gym.component_search_roots():
        for name, path in (*_benchmarks(root / "benchmarks"), *_servers(root), *_environments(root)):
            found.setdefault(name, path)
    # A folder that has no config of its own name still names its only one.
    for folder in {name.partition("/")[0] for name in found} - found.keys():
        if len(paths := {path for name, path in found.items() if name.startswith(f"{folder}/")}) == 1:
            found[folder] = paths.pop()
    return found


def shortest_names() -> list[str]:
    """One name for each config."""
    by_path = {path: name for name, path in sorted(config_files().items(), key=lambda item: -len(item[0]))}
    return sorted(by_path.values())


def _benchmarks(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.glob("**/*.yaml")):
        relative = path.relative_to(folder).with_suffix("")
        if path.name == "config.yaml":
            yield from ((str(name), path) for name in (relative.parent, relative))
        elif path.name != "manifest.yaml" and len(_DECLARES_A_BENCHMARK.findall(path.read_text())) == 1:
            yield str(relative), path
            if path.stem == relative.parts[0]:
                yield path.stem, path


def _servers(root: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(root.glob("resources_servers/*/configs/*.yaml")):
        server = path.parents[1].name
        yield f"{server}/{path.stem}", path
        if path.stem == server:
            yield server, path


def _environments(root: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(root.glob("environments/**/config*.yaml")):
        relative = path.relative_to(root / "environments").with_suffix("")
        name = relative.parent if path.stem == "config" else relative
        yield from ((f"{prefix}{name}", path) for prefix in ("", "environments/"))
