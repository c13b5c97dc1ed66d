"""The throughput suite, with one task for each concurrency. An episode is all of that task's repeats."""

import asyncio
import contextlib
import json
import statistics
import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from pytest_abgate.arms import weights
from pytest_abgate.arms.flags import flag, value_in
from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.errors import InputError
from pytest_abgate.host import programs
from pytest_abgate.host.clock import running_time
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Harness, Usage
from pytest_abgate.records.manifest import DEFAULT_LATENCY_TOLERANCE
from pytest_abgate.suites.endings import EpisodeResult, Scored, Unmeasured
from pytest_abgate.suites.harness import environment_for, python_of, version_in
from pytest_abgate.suites.harness_process import HarnessProcess
from pytest_abgate.suites.process_player import ProcessPlayer, failure
from pytest_abgate.suites.protocol import Catalog, EpisodeRequest, Player, PlayerContext, Suite, Task
from pytest_abgate.suites.throughput.figures import gpu_count, published, unfit
from pytest_abgate.wire.chat import CHAT

_TELLING_PAUSE = 3.0
"""Seconds for which our process may stand still in one repeat. The server or the generator may have stood too."""
_PREPARING_SECONDS = 120
_REMEDY = "Its `vllm bench serve` makes the load. Put vllm on PATH, or set harness_venv to an environment that has it."
_IN_TURN = "The arms ran one after the other, so their repeats did not alternate, and a drift of the host looks real."


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int) else v.commas(value)


class ThroughputLeg(Leg):
    """A leg with the keys of the throughput suite."""

    concurrency: Annotated[tuple[v.Positive, ...], BeforeValidator(_listed), Field(min_length=1)] = (1, 4, 16, 64)  # type: ignore[assignment]
    isl: v.Positive = 1024
    osl: v.Positive = 1024
    repeats: v.Trials = 3
    requests_per_slot: v.Positive = 10
    warmups_per_slot: v.Count = 2
    latency_tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = DEFAULT_LATENCY_TOLERANCE
    """The share by which a median latency may grow."""
    tokenizer: v.Word | None = None
    bench_args: v.Arguments = ()

    @model_validator(mode="before")
    @classmethod
    def _one_pair_each(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Give each concurrency one pair, whose repeats stand in for trials. The lengths name the only domain."""
        lengths = "x".join(str(table.get(key, cls.model_fields[key].default)).strip() for key in ("isl", "osl"))
        repeats = {"repeats": table["trials"]} if "trials" in table else {}
        return repeats | table | {"domains": [lengths], "trials": 1, "stop_early": False, "max_unscored": 0}

    @property
    def slots(self) -> int:
        return 1


def _environment(leg: ThroughputLeg) -> Path | None:
    """Find the environment whose vLLM makes the load: `harness_venv`, or else that of the `vllm` command."""
    found = programs.find("vllm", leg.candidate.venv)
    return leg.harness_venv or (found.resolve().parents[1] if found else None)


class Throughput(Suite[ThroughputLeg]):
    """The suite that measures each arm's speed with `vllm bench serve`."""

    name = "throughput"
    keys = ThroughputLeg
    needs_quiet_arms = True
    records_tokens = False
    needs_a_floor_alone = False

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    def catalog(self, leg: ThroughputLeg) -> Catalog:
        (domain,) = leg.domains
        if len({gpu_count(arm) is None for arm in leg.arms.values()}) > 1:
            raise InputError(
                "the GPUs of only one arm are known, so throughput per GPU does not compare. Set the other's tp."
            )
        version = version_in(_environment(leg), "vllm", _REMEDY)
        one_after_the_other = leg.mode == "sequential" and leg.baseline is not None
        return Catalog(
            harness=Harness(name="vllm bench serve", version=version, fingerprint="random prompts"),
            tasks={domain: [Task(domain, f"conc{level}", data=level) for level in sorted(set(leg.concurrency))]},
            fingerprints={domain: domain},
            notices=(_IN_TURN,) if one_after_the_other else (),
            rewards_are_speeds=True,
            tapped=False,
        )

    def player(self, leg: ThroughputLeg, context: PlayerContext) -> Player:
        return _Player(leg, context, self._turn)


class _Player(ProcessPlayer):
    """Runs the load generator against one arm, taking turns with the other arm's player."""

    def __init__(self, leg: ThroughputLeg, context: PlayerContext, turn: asyncio.Lock) -> None:
        self._leg, self._arm, self._scripted, self._turn = leg, leg.arm(context.role), context.scripted, turn
        environment = environment_for(
            leg, {"VLLM_NO_USAGE_STATS": "1", **context.environment, "CUDA_VISIBLE_DEVICES": ""}
        )
        worker = Path(__file__).with_name("worker.py")
        check = {"check": True, "arguments": [*self._tokenizer_flags(), *leg.bench_args]}
        super().__init__(HarnessProcess(python_of(_environment(leg)), worker, environment, context.log, check))

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        assert episode.arm is not None
        leg, arm, level, runs = self._leg, self._arm, episode.task.data, []
        for repeat in range(leg.repeats):
            # The lock is fair, so the arms alternate, and neither is measured while the other loads the host.
            async with self._turn:
                started, really_started = running_time(), time.monotonic()
                answer = await self._run(episode, repeat)
            if (time.monotonic() - really_started) - (running_time() - started) > _TELLING_PAUSE:
                return Unmeasured("the run was paused while it measured")
            if answer is None:
                return Unmeasured("its requests took longer than request_timeout on average", final=True)
            if "error" in answer:
                return failure(answer)
            runs.append(answer["figures"])
            if why := unfit(runs[-1], None if self._scripted else leg.osl, answer["first_error"]):
                return Unmeasured(why, final=True)
        settings = {"hw": leg.runner, "conc": level, "isl": leg.isl, "osl": leg.osl, "tp": arm.tp}
        settings |= {"ep": getattr(arm, "ep", None), "dp_attention": bool(getattr(arm, "dp_attention", False))}
        repeats = tuple(settings | published(raw, gpu_count(arm)) for raw in runs)
        calls, prompt, output = (
            sum(raw[key] for raw in runs) for key in ("completed", "total_input_tokens", "total_output_tokens")
        )
        return Scored(
            reward=statistics.median(each["tput_per_gpu"] or each["total_token_throughput"] for each in repeats),
            record=runs,
            usage=Usage(calls=calls, prompt=prompt, completion=output),
            repeats=repeats,
        )

    async def _run(self, episode: EpisodeRequest, repeat: int) -> dict[str, Any] | None:
        """Run one repeat, or return None if time runs out. The generator would wait six hours for a frozen server."""
        assert episode.arm is not None
        leg, answer = self._leg, None
        limit = leg.request_timeout * (leg.requests_per_slot + leg.warmups_per_slot)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(limit + _PREPARING_SECONDS if limit else None):
                    answer = await self.process.ask(
                        {"arguments": self._arguments(episode, repeat), "key": episode.arm.key}
                    )
        finally:
            if answer is None:
                await self.process.stop()
        return answer

    def _arguments(self, episode: EpisodeRequest, repeat: int) -> list[str]:
        assert episode.arm is not None
        leg, level = self._leg, episode.task.data
        flags = {
            "--backend": "openai-chat",
            "--base-url": str(episode.arm.url).removesuffix("/v1"),
            "--endpoint": f"/v1/{CHAT.path}" if str(episode.arm.url).endswith("/v1") else f"/{CHAT.path}",
            "--model": episode.arm.model,
            "--dataset-name": "random",
            "--random-input-len": leg.isl,
            "--random-output-len": leg.osl,
            "--max-concurrency": level,
            "--num-prompts": level * leg.requests_per_slot,
            "--num-warmups": level * leg.warmups_per_slot,
            # The same prompts on both arms, and new ones in each run, which no prefix cache holds.
            "--seed": 1000 * level + repeat,
            "--percentile-metrics": "ttft,tpot,itl,e2el",
            "--metric-percentiles": "90,99",
            "--extra-body": json.dumps({"temperature": 0, **leg.sampling}),
        }
        plain = ("--ignore-eos", "--disable-tqdm", "--save-detailed")
        return [
            *(str(word) for pair in flags.items() for word in pair),
            *plain,
            *self._tokenizer_flags(),
            *leg.bench_args,
        ]

    def _tokenizer_flags(self) -> list[str]:
        """Have the load generator read the tokenizer as the arm's engine does."""
        arm = self._arm
        if self._scripted and not self._leg.tokenizer:
            return ["--tokenizer", str(stand_in(arm).folder)]
        flags = ["--tokenizer", str(self._leg.tokenizer or weights.on_disk(arm) or arm.model)]
        # A command arm has its engine's flags in its command.
        given = [*getattr(arm, "command", ()), *arm.engine_args]
        if value_in(given, "--trust-remote-code") is not None:
            flags.append("--trust-remote-code")
        return [*flags, *flag("--tokenizer-mode", value_in(given, "--tokenizer-mode"))]
