"""Collects the leg, decides which of its items run and in what order, and gates a session that has no verdict."""

import contextlib
import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

import pytest

from pytest_abgate.errors import InputError, counted
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plugin.fixture_values import needs_of
from pytest_abgate.plugin.internals import is_worker, typed_options
from pytest_abgate.plugin.nodes import LegItem, LegsFile, PairItem, VerdictItem
from pytest_abgate.records import PairKey, Shard
from pytest_abgate.report.outcomes import VERDICT
from pytest_abgate.report.text import one_line
from pytest_abgate.run.opening import folder_to_resume
from pytest_abgate.store.folder import RunFolder

_LAST_FAILED = "cache/lastfailed"


class Selection:
    """A plugin that collects the leg, and applies `--lf`, `--leg-resume` and `--leg-shard` to its items."""

    def __init__(self, config: pytest.Config, plan: LegPlan, named: Sequence[re.Match[str]]) -> None:
        self._config = config
        self._plan = plan
        self._file: LegsFile | None = None
        if not plan.tasks.pairs:
            raise InputError(f'{plan.request.label}: leg "{plan.leg.name}" has no tasks.')
        # The verdict is on all the pairs, so its node id stands for the leg.
        whole = not named or any(found["rest"] in (None, "", VERDICT) for found in named)
        self.judged = whole and not config.getoption("lf", False)
        """Whether the selected pairs are to get a verdict."""
        self.is_rerun = not whole or bool(getattr(typed_options(config), "lf", False))
        """Whether the user asked for single pairs again, by node id or with `--lf`."""
        self._resumed: set[PairKey] | None = None
        self._shard_option = _leg_shard(config)
        self.shard: Shard | None = None
        if config.option.leg_resume:
            earlier = RunFolder(folder_to_resume(plan, config.invocation_params.dir, leg_dir(config))).manifest()
            self._resumed, self.judged = set(earlier.pairs), earlier.judged
            self.is_rerun, self.shard = not earlier.judged, earlier.shard
            earlier_shard = (earlier.shard.number, earlier.shard.of) if earlier.shard else None
            if self._shard_option and self._shard_option != earlier_shard:
                described = f"shard {earlier.shard}" if earlier.shard else "no shard"
                raise InputError(f"cannot resume: that run is {described}.")
            if earlier.leg != plan.leg.name:
                raise InputError(f'cannot resume: that run is of leg "{earlier.leg}", not "{plan.leg.name}".')
        self._asked_for = self._rewrite_arguments(named, whole=whole)

    def _rewrite_arguments(self, named: Sequence[re.Match[str]], *, whole: bool) -> bool:
        """Make pytest collect the leg, and return whether the command line asks for its pairs."""
        config, plan = self._config, self._plan
        # Paths in addopts stand for the repository's own tests, as testpaths does.
        wanted = {*typed_options(config).file_or_dir, *(found[0] for found in named)}
        config.args = [argument for argument in config.args if argument in wanted]
        if not config.args:
            for check in plan.leg.checks:
                if not check.exists():
                    with plan.request.placing_errors():
                        raise InputError(f"checks names {check}, which does not exist.")
            config.args = [*map(str, plan.leg.checks), str(plan.request.file)]
            return True
        paths = [option_path(config, argument.partition("::")[0]) for argument in config.args]
        asked_for = any(path == plan.request.file or path in plan.request.file.parents for path in paths)
        if named and whole:
            config.args = [argument for argument in config.args if argument not in {found[0] for found in named}]
        if not asked_for or (named and whole):
            config.args.append(str(plan.request.file))
        return asked_for

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> LegsFile | None:
        if file_path != self._plan.request.file:
            return None
        self._file = self._file or LegsFile.of(parent.session, self._plan)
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
        whole = tuple(key for key in self._plan.tasks.pairs if key in chosen)
        tasks = list(dict.fromkeys(key.task_key for key in whole))
        if 0 < len(tasks) < of:
            raise pytest.UsageError(f"--leg-shard: {counted(len(tasks), 'task')} cannot fill {of} shards. Use fewer.")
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
        if is_worker(self._config):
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


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Turn an `InputError` that is raised inside into pytest's usage error."""
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(one_line(str(error))) from None


def option_path(config: pytest.Config, value: str) -> Path:
    """Make an option's path absolute, from the folder in which pytest was started."""
    return Path(os.path.abspath(config.invocation_params.dir / os.path.expanduser(value)))


def leg_dir(config: pytest.Config) -> Path | None:
    return option_path(config, config.option.leg_dir) if config.option.leg_dir else None


def _leg_shard(config: pytest.Config) -> tuple[int, int] | None:
    """Return I and N of `--leg-shard I/N`, or None without that option."""
    if config.option.leg_shard is None:
        return None
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", config.option.leg_shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--leg-shard {config.option.leg_shard}: expected I/N with I from 1 to N, such as 1/3.")
    return int(found[1]), int(found[2])


class Gate:
    """A plugin that fails a session without a verdict. A rerun and a shard may pass, but say that they have none."""

    def __init__(self, config: pytest.Config, selection: Selection) -> None:
        self._config = config
        self._selection = selection
        self._has_verdict = False
        self._remark: str | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        verdict = self._selection.verdict
        if verdict and report.nodeid == verdict.nodeid and report.when == "call" and not report.skipped:
            self._has_verdict = True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly or session.exitstatus != pytest.ExitCode.OK:
            return
        if self._selection.shard:
            self._remark = "a shard has no verdict, so nothing was gated. Join the shards with `abgate report --gate`."
        elif self._selection.is_rerun:
            self._remark = "a rerun of single pairs has no verdict, so nothing was gated."
        elif not self._has_verdict:
            self._remark = "the leg reached no verdict, so the gate fails. Check the paths, -k, -m and addopts."
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._remark:
            terminalreporter.write_line(f"--leg-gate: {self._remark}", yellow=True)
