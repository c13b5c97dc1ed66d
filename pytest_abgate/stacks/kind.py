"""What an arm kind provides, and the launch plan that it returns."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.host.programs import Installed
from pytest_abgate.legs.schema import Arm
from pytest_abgate.records import Routing
from pytest_abgate.stacks.token_api import TokenApi
from pytest_abgate.tap.tokens import TokenSource

Keys = TypeVar("Keys", bound=Arm)


class Node(NamedTuple):
    """One of the hosts that an arm spans. The defaults describe an arm that runs on this host alone."""

    rank: int = 0
    """The node's number within the arm, counted from 0."""
    address: str = LOOPBACK
    """The address at which the other nodes reach this node."""
    head_address: str = LOOPBACK
    """The address of the node whose rank is 0."""
    head_port: int = 0
    """The port of that node at which the ranks meet. It is 0 for an arm of one node."""


@dataclass(frozen=True)
class Place:
    """What the run gives a kind to plan an arm's launch with: the weights, the GPUs and free ports."""

    source: str
    """The model to load, as a folder or a model id. In a scripted run, it is the generated folder."""
    gpus: tuple[str, ...]
    """The arm's GPUs, by UUID where NVML knows them. The core sets CUDA_VISIBLE_DEVICES for each step."""
    new_port: Callable[..., int]
    """The function that returns a free port.

    If the server also binds ports above the one that it is given, pass their offsets: `new_port(1, 2)` returns a port
    whose next two are free as well.
    """
    scripted: bool = False
    """Whether the scripted model takes the place of this arm's real model."""
    frontend_only: bool = False
    """Whether only the frontend is under test, so that the built-in worker may replace the vLLM behind it."""
    node: Node = field(default_factory=Node)
    """The host that this launch is for. It matters only to a kind that sets `spans_nodes`."""
    scratch: str = "/tmp"
    """A folder for files that the arm needs only while it runs."""
    mailbox: str | None = None
    """The folder in which the engine's side can leave each turn's token ids. It is None unless they are wanted."""
    playback: bool = False
    """Whether the engine has to write recorded outputs, which it finds in the mailbox. `scripted` is then true too."""


@dataclass(frozen=True)
class Step:
    """One process of an arm. The next step starts once this step's port is open and its `ready_path` gives 200."""

    name: str
    """The name by which messages and the log file refer to the process."""
    argv: tuple[str, ...]
    """The command, which has to stay in the foreground. Its program is looked for in the arm's `venv` first."""
    port: int | None
    """The loopback port that the process listens on, or None if there is no port to wait for."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables to add to the process's environment. `${NAME}` in a value is filled in from our own."""
    ready_path: str | None = None
    """A path, such as `/health`, that answers a GET with 200 once the process is ready."""
    stop_command: tuple[str, ...] = ()
    """A command to run before the process is ended, such as one that removes a container. It gets 15 s."""
    package: str | None = None
    """The distribution that installs the program. Without it, the program's version is not looked up."""
    also_needs: str | None = None
    """Another distribution that has to be installed beside `package`."""
    relays: tuple[str, str] | None = None
    """For a relay of ours, its own address and the one behind it. Reports show the arm's commands without it."""
    is_gateway: bool = False
    """Whether the process holds no weights, so that `abgate up` may restart it alone once it has been rebuilt."""

    def __post_init__(self) -> None:
        # A kind's author easily leaves a port as a number, or a file as a path.
        object.__setattr__(self, "argv", tuple(map(str, self.argv)))

    def shell(self) -> str:
        """Write the step as one line for a shell. `${NAME}` in a value is left for the shell to fill in."""
        settings = [f"{name}={_quote(value)}" for name, value in self.env.items()]
        return " ".join([*settings, shlex.join(self.argv)])


def _quote(value: str) -> str:
    """Quote a value for a shell, so that only `${NAME}` is expanded in it."""
    if "${" not in value:
        return shlex.quote(value)
    escaped = "".join(f"\\{char}" if char in '\\"`$' else char for char in value)
    return '"' + escaped.replace("\\${", "${") + '"'


@dataclass(frozen=True)
class Launch:
    """The plan that a kind returns for one arm: the processes to start, and the URL at which the arm answers."""

    url: str
    """The base URL of the arm's API, such as `http://127.0.0.1:8000/v1`. `local_url` makes it from a port."""
    steps: tuple[Step, ...] = ()
    """The processes, in the order in which they start. A server that is already running needs none."""
    dropped: tuple[str, ...] = ()
    """The leg's flags that a scripted run leaves out."""
    tokens: TokenSource | None = None
    """How the tap gets each turn's token ids from this arm."""


class RouterReading(NamedTuple):
    """What a router reports about itself: its counts since it started, and its version. Unknown parts are None."""

    routing: Routing | None
    version: str | None


def local_url(port: int) -> str:
    """The base URL of the API of a server that listens on this loopback port."""
    return f"http://{LOOPBACK}:{port}/v1"


def grpc_url(port: int) -> str:
    return f"grpc://{LOOPBACK}:{port}"


class Kind(Generic[Keys]):
    """A kind of arm, such as `vllm` or `smg`, which turns an arm's keys into the commands that serve it.

    To add a kind, subclass this class, set `name` and `keys`, implement `launch`, and return an instance from the
    `pytest_abgate_arm_kinds` hook. The run starts, watches and stops the processes.
    """

    name: ClassVar[str]
    """A leg selects this kind by giving this name as an arm's `kind`."""
    keys: type[Keys]
    """This class validates the arm's table. It is `Arm`, or a subclass that adds the kind's own keys."""
    uses: ClassVar[tuple[str, ...]] = ()
    """The kind passes these keys of `Arm`, such as `tool_parser` or `tp`, to its server. Advice names no others."""
    loads_weights: ClassVar[bool] = False
    """This is true if the kind runs an inference engine, which needs weights and GPUs or else the scripted model."""
    always_scripted: ClassVar[bool] = False
    """This is true if the kind serves the scripted model itself. The leg's other arm is then scripted too."""
    is_recorded: ClassVar[bool] = False
    """This is true if the arm starts nothing, because its answers are taken from an earlier run."""
    hosted: ClassVar[bool] = False
    """This is true if a provider may serve the arm's models, so that their list prices apply."""
    spans_nodes: ClassVar[bool] = False
    """This is true if an arm can span several nodes.

    `launch` is then called once for each node. On every node but the first, only the launch's first step is run.
    """
    stats_paths: ClassVar[tuple[str, ...]] = ()
    """A router serves its counts at these paths, and other kinds have none. A router has to answer `/health` too."""

    token_api: ClassVar[TokenApi | None] = TokenApi()
    """The logprobs suite sends the arm token ids through this API. It is None if the arm takes none."""
    is_reference: ClassVar[bool] = False
    """This is true if the arm is the standard that engines are held to. It serves only the logprobs suite."""

    def for_arm(self, arm: Keys) -> "Kind[Any]":
        """Return the kind that serves this arm. It is another one if the arm's keys change the attributes above."""
        return self

    def engine_alone(self, arm: Keys) -> "tuple[Kind[Any], Arm]":
        """Return the kind and the keys that start this arm's engine without any gateway, for the logprobs suite."""
        return self, arm

    def can_be_scripted(self, arm: Keys) -> bool:
        """Whether the scripted model can take the place of this arm's real model."""
        return self.loads_weights or self.always_scripted

    def cannot_record(self, arm: Keys) -> str | None:
        """Say why the arm's token ids cannot be recorded, or return None if its `Launch` gives them."""
        return f"a {self.name} arm does not show its token ids"

    def cannot_play_back(self, arm: Keys) -> str | None:
        """Say why the arm's frontend cannot run over recorded tokens, or return None if it obeys `Place.playback`."""
        return f"a {self.name} arm cannot run over recorded tokens"

    def models_behind(self, arm: Keys) -> tuple[str, ...]:
        """Name the models that a `hosted` arm may call, as `prices` does. The list is empty if they are unknown."""
        return (arm.model,)

    def deciding_keys(self, arm: Keys) -> dict[str, Any]:
        """Return the keys that can alter the arm's answers. Cells of a sweep can share a baseline whose keys agree."""
        return arm.model_dump(mode="json", exclude={"gpus", "startup_timeout"})

    def hashes(self, arm: Keys) -> Mapping[str, str]:
        """Return named hashes of anything else that decides the arm's answers, such as a router's routes."""
        return {}

    def reading(self, pages: Mapping[str, str | None]) -> RouterReading:
        """Read a router's counts and version from its own pages.

        `pages` maps each of `stats_paths` to the body that the router gave there, or to None if it gave none.
        """
        return RouterReading(None, None)

    def launch(self, arm: Keys, place: Place) -> Launch:
        """Return the processes that serve this arm, and the URL at which it will answer. Every kind implements this.

        Take the model, the GPUs and every port from `place`, and have each server bind 127.0.0.1. Start nothing here:
        the method is also called only to show or check the commands, with ports and GPUs that are not reserved.
        """
        raise NotImplementedError

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        """Return the valid values of `tool_parser` and `reasoning_parser`, by key, for this step's program.

        They let a run refuse an unknown parser before it starts. Leave a key out if its values cannot be found quickly.
        """
        return {}
