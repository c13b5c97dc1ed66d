"""The throughput suite, with one task for each concurrency. An episode is all of that task's repeats."""

import asyncio
import contextlib
import json
import re
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from pytest_abgate.errors import InputError
from pytest_abgate.host import programs
from pytest_abgate.host.event_loop import running_time
from pytest_abgate.host.flags import flag, value_in
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm, Leg
from pytest_abgate.models import weights
from pytest_abgate.models.stand_in import stand_in
from pytest_abgate.records import Harness, Usage
from pytest_abgate.records.manifest import DEFAULT_LATENCY_TOLERANCE
from pytest_abgate.suites.harness import HarnessProcess, ProcessPlayer, environment_for, failure, python_of, version_in
from pytest_abgate.suites.protocol import (
    Catalog,
    EpisodeRequest,
    EpisodeResult,
    Player,
    PlayerContext,
    Scored,
    Suite,
    Task,
    Unmeasured,
)
from pytest_abgate.wire.chat import CHAT

_TELLING_PAUSE = 3.0
"""Seconds for which our process may stand still in one repeat. The server or the generator may have stood too."""
_PREPARING_SECONDS = 120
_REMEDY = "Its `vllm bench serve` makes the load. Put vllm on PATH, or set harness_venv to an environment that has it."
_IN_TURN = "The arms ran one after the other, so their repeats did not alternate, and a drift of the host looks real."

_MOST_FAILED, _LEAST_OUTPUT = 0.05, 0.75
_KEPT = ("completed", "failed", "duration", "request_throughput", "output_throughput", "total_token_throughput")
_LATENCY = re.compile(r"(mean|median|std|p[\d.]+)_(ttft|tpot|itl|e2el)_ms")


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
        if len({_gpu_count(arm) is None for arm in leg.arms.values()}) > 1:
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
        repeats = tuple(settings | published(raw, _gpu_count(arm)) for raw in runs)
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


def _gpu_count(arm: Arm) -> int | None:
    """Count the arm's GPUs, or return None for a server whose GPUs the leg does not state."""
    if arm.gpus and arm.gpus != "auto" and "tp" not in arm.model_fields_set and arm.gpus_needed <= 1:
        return len(arm.gpus) * arm.nodes if arm.kind == "command" else 1
    if arm.gpus and arm.gpus_needed:
        return arm.gpus_needed
    return arm.tp if "tp" in arm.model_fields_set else None


def published(raw: Mapping[str, float], gpus: int | None) -> dict[str, Any]:
    """Convert the load generator's raw figures to InferenceX's keys and units."""
    total, output = raw["total_token_throughput"], raw["output_throughput"]
    rates = {"tput_per_gpu": total, "input_tput_per_gpu": total - output, "output_tput_per_gpu": output}
    figures: dict[str, Any] = {key: rate / gpus if gpus else None for key, rate in rates.items()}
    for key, milliseconds in raw.items():
        if found := _LATENCY.fullmatch(key):
            # The generator gives 0 where it has nothing to measure, as for replies of one token.
            figures[key.removesuffix("_ms")] = milliseconds / 1000 if milliseconds or found[1] == "std" else None
            if found[2] == "tpot" and found[1] != "std":
                figures[f"{found[1]}_intvty"] = 1000 / milliseconds if milliseconds else None
    return figures | {key: raw.get(key) for key in _KEPT}


def unfit(raw: Mapping[str, float], output_length: int | None, first_error: str | None) -> str | None:
    """Say why this run's speed means nothing, or return None if the run is sound."""
    if (failed := raw["num_prompts"] - raw["completed"]) > _MOST_FAILED * raw["num_prompts"]:
        first = f"; the first with {first_error[:200]}" if first_error else ""
        return f"{failed} of {raw['num_prompts']} requests failed, which is over {_MOST_FAILED:.0%}{first}"
    # Input tokens count too, so an arm that stops early would look faster.
    if output_length and (mean := raw["total_output_tokens"] / raw["completed"]) < _LEAST_OUTPUT * output_length:
        return (
            f"its replies have {mean:.0f} tokens on average, and not osl = {output_length}: it does not obey ignore_eos"
        )
    return None
