"""The subcommands that start a leg's arms without playing its episodes: `up` and `replay`."""

import argparse
import asyncio
import contextlib
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import exit_code, save_json, say
from pytest_abgate.errors import AbgateError, InputError
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import scripted_notice
from pytest_abgate.report.replay import lines, replay_report
from pytest_abgate.run import held_arms
from pytest_abgate.run.players import GuardedPlayer, player_context
from pytest_abgate.run.replay import replay_saved
from pytest_abgate.run.standalone import EditLoop, reserved_pool
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import RUNS, new_folder


def run_up(arguments: argparse.Namespace) -> int:
    plan = leg.load(arguments)
    if not plan.live_players:
        with plan.request.placing_errors():
            raise InputError("it checks a recording, so it has no arm that could answer a request of yours.")
    if plan.suite.checks_engines:
        with plan.request.placing_errors():
            raise InputError("its arms only sample and score token ids, one after the other, so none can be held.")
    uses_gpus = any(plan.arms[role].gpus for role in plan.roles)
    if plan.leg.baseline and plan.leg.mode == "sequential" and uses_gpus:
        with plan.request.placing_errors():
            raise InputError("it is sequential, so both arms cannot be up at once. Try --set mode=concurrent.")
    if already := held_arms.find(plan)[0]:
        raise InputError(f"these arms are already up, held by pid {already.owner.pid}.")
    try:
        leg.run_until_signal(_hold(plan, new_folder(Path.cwd() / RUNS / plan.leg.name / "up")))
    except KeyboardInterrupt:
        say("stopped")
    return 0


async def _start_shared_worker(plan: LegPlan, logs: Path, cleanup: contextlib.AsyncExitStack) -> None:
    """Start a harness worker that runs can share.

    The arms are worth holding without it, so a harness that cannot start is left for a run to report.
    """
    with contextlib.suppress(AbgateError):
        player = GuardedPlayer(plan, player_context(plan, "candidate", (), logs, hold=True))
        cleanup.push_async_callback(player.stop)
        await player.start()


async def _hold(plan: LegPlan, logs: Path) -> None:
    say(f"logs: {logs}")
    held = held_arms.HeldArms.about_to_start(plan)
    async with (
        reserved_pool(plan, plan.live_players, logs, say) as (pool, _),
        contextlib.AsyncExitStack() as cleanup,
    ):
        async with asyncio.TaskGroup() as group:
            if plan.suite.shares_worker:
                group.create_task(_start_shared_worker(plan, logs, cleanup))
            starting = {role: group.create_task(pool.start(role)) for role in plan.live_players}
        urls = {role: task.result().launch.url for role, task in starting.items()}
        described = {role: await pool.describe(role) for role in plan.live_players}
        unhashed = tuple(held_arms.unhashed_gateways(plan, urls))
        held = held.model_copy(
            update={"urls": urls, "arms": described, "mailboxes": pool.mailboxes, "unhashed": unhashed}
        )
        cleanup.callback(held.withdraw)
        held.announce(plan)
        for role, url in urls.items():
            say(f"{plan.leg.title(role)} is ready at {url}")
        say(f"`pytest --leg {plan.leg.name}` with the same arm settings now attaches. Ctrl-C stops both arms.")
        await EditLoop(plan, pool, held, say).run()


def run_replay(arguments: argparse.Namespace) -> int:
    saved = RunFolder(Path(arguments.run).expanduser())
    manifest = saved.manifest()
    arguments.name = arguments.name or manifest.leg
    # A scripted run's requests are cues, which mean nothing to real weights.
    arguments.leg_scripted |= manifest.settings.get("scripted") is True
    plan = leg.load(arguments)
    logs = Path.cwd() / RUNS / plan.leg.name / "replay"
    answers = leg.run_until_signal(replay_saved(plan, saved, lambda: new_folder(logs), say))
    report = replay_report(answers, plan)
    scripted = [role for role in plan.roles if plan.arms[role].backend == "scripted"]
    if notice := scripted_notice(scripted, plan.roles):
        say(notice)
    for line in lines(report):
        say(line)
    save_json(arguments.json, report)
    return exit_code(report.verdict.state)
