"""What an arm kind provides, and the launch plan that it returns."""

import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.host.programs import Installed
from pytest_abgate.legs.schema import Arm
from pytest_abgate.records import Routing

Keys = TypeVar("Keys", bound=Arm)


class Node(NamedTuple):
    """One of the hosts that an arm spans."""

    rank: int = 0
    address: str = LOOPBACK
    head_address: str = LOOPBACK
    head_port: int = 0
    """Where the ranks meet. 0 on an arm of one node."""


@dataclass(frozen=True)
class Place:
    """What the host gives an arm."""

    source: str
    """The weights: a folder, or a model id. In a scripted run, the generated folder."""
    gpus: tuple[str, ...]
    """The arm's GPUs, by UUID where NVML knows them. The core sets CUDA_VISIBLE_DEVICES for each step."""
    new_port: Callable[..., int]
    """Returns a free port. For a server that binds further ones, its arguments say how far above that they lie."""
    scripted: bool = False
    frontend_only: bool = False
    """Only the frontend is under test, so the built-in worker may take the place of a vLLM behind it."""
    node: Node = field(default_factory=Node)
    scratch: str = "/tmp"
    """A folder for files that the arm needs only while it runs."""


@dataclass(frozen=True)
class Step:
    """One process. The next step starts once this one's port is open and its `ready_path` gives 200."""

    name: str
    argv: tuple[str, ...]
    port: int | None
    env: Mapping[str, str] = field(default_factory=dict)
    ready_path: str | None = None
    stop_command: tuple[str, ...] = ()
    package: str | None = None
    """The distribution whose version is this program's. Without one, the program is never asked for it."""
    also_needs: str | None = None
    """Another distribution that has to be installed beside `package`."""

    def shell(self) -> str:
        """As one line for a shell. `${NAME}` in a value is left for the shell to fill in, as it is for us."""
        settings = [f"{name}={_quote(value)}" for name, value in self.env.items()]
        return " ".join([*settings, shlex.join(self.argv)])


def _quote(value: str) -> str:
    if "${" not in value:
        return shlex.quote(value)
    escaped = "".join(f"\\{char}" if char in '\\"`$' else char for char in value)
    return '"' + escaped.replace("\\${", "${") + '"'


@dataclass(frozen=True)
class Launch:
    url: str
    steps: tuple[Step, ...] = ()
    dropped: tuple[str, ...] = ()
    """The leg's flags that a scripted run leaves out."""


class RouterReading(NamedTuple):
    """What a router says of itself. Its counts are those since it started."""

    routing: Routing | None
    version: str | None


def local_url(port: int) -> str:
    return f"http://{LOOPBACK}:{port}/v1"


def grpc_url(port: int) -> str:
    return f"grpc://{LOOPBACK}:{port}"


def own_program(module: str, *arguments: str) -> tuple[str, ...]:
    return (sys.executable, "-P", "-m", f"pytest_abgate.{module}", *arguments)


class Kind(Generic[Keys]):
    name: ClassVar[str]
    keys: type[Keys]
    """The arm's table: `Arm`, or a subclass with the kind's own keys."""
    uses: ClassVar[tuple[str, ...]] = ()
    """The keys of `Arm`, such as `tool_parser` or `tp`, that it passes to its server. Advice names no others."""
    loads_weights: ClassVar[bool] = False
    """It runs an engine, so it needs weights and GPUs, or else the scripted model."""
    always_scripted: ClassVar[bool] = False
    """It is the scripted model itself, so the other arm is scripted too."""
    hosted: ClassVar[bool] = False
    """Someone else may serve its models, so their list prices apply."""
    spans_nodes: ClassVar[bool] = False
    """`launch` is called for each node. Beyond the first, only its first step is run."""
    stats_paths: ClassVar[tuple[str, ...]] = ()
    """Where a router keeps its counts. It also has to answer `/health`."""

    def can_be_scripted(self, arm: Keys) -> bool:
        """Whether the scripted model can take the place of its own."""
        return self.loads_weights or self.always_scripted

    def hashes(self, arm: Keys) -> Mapping[str, str]:
        """Of what else decides its answers."""
        return {}

    def reading(self, pages: Mapping[str, str | None]) -> RouterReading:
        """From the body of each of its `meter_paths`, or None where that gave none."""
        return RouterReading(None, None)

    def launch(self, arm: Keys, place: Place) -> Launch:
        raise NotImplementedError

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        """The valid names for `tool_parser` and `reasoning_parser`, where this step's program tells them quickly."""
        return {}
