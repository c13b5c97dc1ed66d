"""Collects the leg, and decides which of its items run and in what order."""

import re
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import pytest

from pytest_abgate.errors import InputError
from pytest_abgate.plugin import pytest_internals, xdist_internals
from pytest_abgate.plugin.needs import needs_of
from pytest_abgate.plugin.nodes import LegItem, LegsFile, PairItem, VerdictItem
from pytest_abgate.plugin.options import leg_dir, leg_shard, option_path
from pytest_abgate.records import PairKey, Shard
from pytest_abgate.report.outcomes import VERDICT
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.open_folder import folder_to_resume
from pytest_abgate.store.folder import RunFolder

_LAST_FAILED = "cache/lastfailed"


class Selection:
    """A plugin that collects the leg, and applies `--lf`, `--leg-resume` and `--leg-shard` to its items."""

    def __init__(self, config: pytest.Config, resolved: ResolvedLeg, named: Sequence[re.Match[str]]) -> None:
        self._config = config
        self._resolved = resolved
        self._file: LegsFile | None = None
        if not resolved.tasks.pairs:
            raise InputError(f'{resolved.request.label}: leg "{resolved.leg.name}" has no tasks.')
        # The verdict is on all the pairs, so its node id stands for the leg.
        whole = not named or any(found["rest"] in (None, "", VERDICT) for found in named)
        self.judged = whole and not config.getoption("lf", False)
        """Whether the selected pairs are to get a verdict."""
        self.is_rerun = not whole or bool(getattr(pytest_internals.typed_options(config), "lf", False))
        """Whether the user asked for single pairs again, by node id or with `--lf`."""
        self._resumed: set[PairKey] | None = None
        self._shard_option = leg_shard(config)
        self.shard: Shard | None = None
        if config.option.leg_resume:
            earlier = RunFolder(folder_to_resume(resolved, config.invocation_params.dir, leg_dir(config))).manifest()
            self._resumed, self.judged = set(earlier.pairs), earlier.judged
            self.is_rerun, self.shard = not earlier.judged, earlier.shard
            earlier_shard = (earlier.shard.number, earlier.shard.of) if earlier.shard else None
            if self._shard_option and self._shard_option != earlier_shard:
                described = f"shard {earlier.shard}" if earlier.shard else "no shard"
                raise InputError(f"cannot resume: that run is {described}.")
            if earlier.leg != resolved.leg.name:
                raise InputError(f'cannot resume: that run is of leg "{earlier.leg}", not "{resolved.leg.name}".')
        self._asked_for = self._rewrite_arguments(named, whole=whole)

    def _rewrite_arguments(self, named: Sequence[re.Match[str]], *, whole: bool) -> bool:
        """Make pytest collect the leg, and return whether the command line asks for its pairs."""
        config, resolved = self._config, self._resolved
        # Paths in addopts stand for the repository's own tests, as testpaths does.
        wanted = {*pytest_internals.typed_options(config).file_or_dir, *(found[0] for found in named)}
        config.args = [argument for argument in config.args if argument in wanted]
        if not config.args:
            for check in resolved.leg.checks:
                if not check.exists():
                    with resolved.request.placing_errors():
                        raise InputError(f"checks names {check}, which does not exist.")
            config.args = [*map(str, resolved.leg.checks), str(resolved.request.file)]
            return True
        paths = [option_path(config, argument.partition("::")[0]) for argument in config.args]
        asked_for = any(path == resolved.request.file or path in resolved.request.file.parents for path in paths)
        if named and whole:
            config.args = [argument for argument in config.args if argument not in {found[0] for found in named}]
        if not asked_for or (named and whole):
            config.args.append(str(resolved.request.file))
        return asked_for

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> LegsFile | None:
        if file_path != self._resolved.request.file:
            return None
        self._file = self._file or LegsFile.of(parent.session, self._resolved)
        return self._file

    @property
    def verdict(self) -> VerdictItem | None:
        return self._file.leg.verdict if self._file else None

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        # The verdict is out of sight while -k and -m choose.
        items[:] = [item for item in items if not isinstance(item, VerdictItem)]
        yield
        # Test files that are named run alone, unless one of their tests asks for the leg's figures.
        if not self._asked_for and not any(needs_of(item).summary for item in items):
            items[:] = [item for item in items if not isinstance(item, LegItem)]
        if self._config.getoption("lf", False):
            # pytest would select everything where its cache names nothing of this leg: hours on the GPUs.
            failed = self._config.cache.get(_LAST_FAILED, {})
            self._deselect(items, (item for item in items if item.nodeid not in failed))
        if self._resumed is not None:
            pairs = [item for item in items if isinstance(item, PairItem)]
            self._deselect(items, (pair for pair in pairs if pair.key not in self._resumed))
        elif self._shard_option:
            self._keep_shard(items, *self._shard_option)
        if self.judged and self.verdict and any(isinstance(item, PairItem) for item in items):
            items.append(self.verdict)

    def _keep_shard(self, items: list[pytest.Item], number: int, of: int) -> None:
        """Deselect the pairs of the other shards.

        Tasks are dealt out in turn, so that each shard has some of every domain, and all trials of its tasks.
        """
        chosen = {item.key for item in items if isinstance(item, PairItem)}
        whole = tuple(key for key in self._resolved.tasks.pairs if key in chosen)
        tasks = list(dict.fromkeys(key.task_key for key in whole))
        if 0 < len(tasks) < of:
            raise pytest.UsageError(f"--leg-shard: {len(tasks)} task(s) cannot fill {of} shards. Use fewer.")
        self.shard = Shard(number=number, of=of, whole=whole)
        ours = set(tasks[number - 1 :: of])
        self._deselect(items, (item for item in items if isinstance(item, PairItem) and item.key.task_key not in ours))

    def _deselect(self, items: list[pytest.Item], unwanted: Iterable[pytest.Item]) -> None:
        if dropped := set(unwanted):
            self._config.hook.pytest_deselected(items=[item for item in items if item in dropped])
            items[:] = [item for item in items if item not in dropped]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Sort the items, after every plugin's reordering: arms' tests, pairs, the verdict, the summary's tests."""

        def rank(item: pytest.Item) -> tuple[bool, int]:
            summary, candidate = needs_of(item).rank
            if isinstance(item, VerdictItem):
                return summary, 3
            if isinstance(item, PairItem):
                return summary, 2
            return summary, 1 if candidate else 0

        session.items.sort(key=rank)
        if xdist_internals.is_worker(self._config):
            # The process that owns the episodes reports them, so a worker's crash cannot touch a pair.
            session.items[:] = [item for item in session.items if not isinstance(item, LegItem)]

    def remember_failed(self, nodeids: Iterable[str]) -> None:
        """Add these pairs to what `--lf` reruns.

        pytest would forget them, since they are xfails and skips. The verdict is taken out, since it cannot be rerun.
        """
        if (cache := getattr(self._config, "cache", None)) and self.verdict:
            failed = cache.get(_LAST_FAILED, {}) | dict.fromkeys(nodeids, True)
            failed.pop(self.verdict.nodeid, None)
            cache.set(_LAST_FAILED, failed)
