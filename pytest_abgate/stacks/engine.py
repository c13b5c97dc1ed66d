"""What an inference engine provides, so that it can be an arm by itself or stand behind a gateway."""

import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from pydantic import field_validator

from pytest_abgate.errors import InputError, RunError
from pytest_abgate.host.environment import expand, python_path
from pytest_abgate.host.logs import OWN_LIMIT, explained, saying_whose_flag
from pytest_abgate.host.programs import Installed
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted.own_limit import CANNOT_DRIVE
from pytest_abgate.stacks.kind import Kind, Launch, Place, Step

ENGINE_KEYS = ("tool_parser", "reasoning_parser", "tp", "max_model_len", "gpu_memory_utilization", "model_cache")
"""The common arm keys that every engine obeys."""
CPU_BATCH_SECONDS = 24 * 3600
"""The time that an engine on a CPU gets for one batch. By default, both engines exit once a batch has run for 300 s."""
_WITHOUT_GPUS = {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"}
_NO_GARBAGE_COLLECTION = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"
"""The first line of each flag parser's source. The garbage collector would take a quarter of the parser's time."""
_USAGE_ERROR = 2
_PARSING_SECONDS = 300


class EngineArm(Arm):
    """The keys of an arm that runs an engine."""

    gpus: v.Gpus = "auto"
    chat_template: v.ChatTemplate | None = None

    @field_validator("gpus")
    @classmethod
    def _not_empty(cls, gpus: object) -> object:
        if not gpus:
            raise ValueError('is empty. List its GPUs, use gpus = "auto", or set device = "cpu" in its place')
        return gpus


class Library(NamedTuple):
    """The flags and variables of an engine that another program runs within its own process."""

    flags: tuple[str, ...]
    environment: Mapping[str, str]


Keys = TypeVar("Keys", bound=EngineArm)


class Engine(Kind[Keys]):
    """A program that turns prompt tokens into output tokens, with real weights or scripted ones.

    To add one, subclass this class in a module of its own, and list it in `engines.py`. Its `launch` starts it with its
    own HTTP frontend and parsers. The other methods are needed only for the features that they name, and
    `cannot_record` and `cannot_play_back` for the cross-check. Its `keys` say how many GPUs an arm needs.
    """

    uses = ENGINE_KEYS
    loads_weights = True
    spans_nodes = True

    package: ClassVar[str]
    """The distribution that installs the engine, as its steps name it."""
    flag_parser_source: ClassVar[str] = ""
    """A Python program that parses its arguments as `serve` would, and starts nothing."""
    scripted_internals: ClassVar[Mapping[str, str]] = {}
    """The package's files through which our scripted engine drives it, each with a text that it has to hold."""
    logprobs_flags: ClassVar[tuple[str, ...]] = ()
    """The flags that the logprobs suite adds. They change only what the engine reports."""

    def keys_from(self, arm: Arm) -> Keys:
        """Take this engine's keys from an arm that has a gateway in front of it."""
        given = {key: getattr(arm, key) for key in arm.model_fields_set & self.keys.model_fields.keys()}
        return self.keys.model_construct(**given)

    def engine_alone(self, arm: Arm) -> tuple[Kind[Any], Arm]:
        # Token ids need no parser, and a gateway's names for its parsers are not the engine's.
        changes = {"kind": self.name, "tool_parser": None, "reasoning_parser": None}
        flags = {"engine_args": (*arm.engine_args, *self.logprobs_flags)}
        return self, self.keys_from(arm).model_copy(update=changes | flags)

    def grpc_worker(self, arm: Keys, place: Place) -> Launch:
        """Plan the launch of the engine as a gateway's worker. The launch's `url` is its gRPC address."""
        raise InputError(f"{self.name} has no gRPC worker. Choose another engine.")

    def as_a_library(self, arm: Keys, place: Place) -> Library:
        """Plan the engine on real weights, for a worker that takes the engine's own flags."""
        raise InputError(f"{self.name} cannot run within another program's worker. Choose another engine.")

    def version_problems(self, step: Step, program: Installed) -> Iterable[str]:
        """Say why the installed version cannot run this step at all."""
        return ()

    def cpu_problems(self, step: Step, program: Installed) -> Iterable[str]:
        """Say why the installed build cannot run real weights on a CPU."""
        return ()

    def gpu_warnings(self, step: Step, program: Installed) -> Iterable[str]:
        """Warn of anything that would slow this step's start on a GPU."""
        return ()

    def flag_problems(self, arm: Arm, step: Step, program: Installed) -> Iterator[str]:
        """Have the engine's own parser read this step's flags, so that a wrong one costs no download and no GPU time.

        A version whose parser we cannot reach is left to its start.
        """
        if not self.flag_parser_source or step.argv[1:2] != ("serve",) or program.python is None:
            return
        command = [str(program.python), "-P", "-c", _NO_GARBAGE_COLLECTION + self.flag_parser_source, *step.argv[1:]]
        try:
            environment = {**program.environment, **expand(step.env), **_WITHOUT_GPUS}
            parsed = subprocess.run(
                command, env=environment, capture_output=True, errors="replace", timeout=_PARSING_SECONDS
            )
        except (RunError, subprocess.TimeoutExpired):
            return  # Another check names a variable that is not set.
        errors = [line for line in parsed.stderr.splitlines() if "error: " in line]
        if parsed.returncode == _USAGE_ERROR and errors:
            line = saying_whose_flag(errors[-1][:1000], arm.model_dump_json())
            yield str(explained(f"{self.package} {program.version(self.package)} would not start: {line}", line))

    def scripting_problems(self, step: Step, program: Installed) -> Iterator[str]:
        """Say, without importing the engine, if a scripted arm would run a version that we cannot drive."""
        folder = program.package_folder(self.package, python_path(step.env))
        for name, text in self.scripted_internals.items():
            if folder and not _holds(folder / name, text):
                version = " ".join(filter(None, (self.package, program.version(self.package))))
                yield f"{CANNOT_DRIVE} {version}, whose {name} lacks `{text.rstrip('(')}`. {OWN_LIMIT}"
                return


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and text.encode() in file.read_bytes()
