"""What a kind needs to run over the scripted model or over recorded tokens: variables, a worker, and tickets."""

import functools
import importlib.util
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from pytest_abgate.host.flags import flag, value_in
from pytest_abgate.host.places import cache_dir
from pytest_abgate.host.programs import own_program
from pytest_abgate.legs.schema import Arm
from pytest_abgate.records import TurnTokens
from pytest_abgate.scripted import mailbox, o200k
from pytest_abgate.scripted.agent import SETTINGS_VARIABLE
from pytest_abgate.scripted.folder import PLUGIN
from pytest_abgate.scripted.mailbox import HEADER, Mailbox, Note, new_ticket
from pytest_abgate.stacks.kind import Launch, Place, Step, grpc_url
from pytest_abgate.tap.tokens import TokenSource

_SGLANG_HEADER = "x-override-rid"


def script_environment(arm: Arm, place: Place) -> dict[str, str]:
    """The variables of a scripted engine, which tell it the arm's `script` table, or where to find recorded outputs."""
    if place.playback:
        return {**arm.env, mailbox.VARIABLE: place.mailbox or ""}
    return {**arm.env, SETTINGS_VARIABLE: json.dumps(arm.script.model_dump(exclude={"family", "tokenizer"}))}


def plugin_environment(arm: Arm, place: Place) -> dict[str, str]:
    """The variables with which a program in another environment imports the scripted model from the model's folder."""
    search_path = os.pathsep.join(filter(None, (f"{place.source}/{PLUGIN}", arm.env.get("PYTHONPATH"))))
    own = {"PYTHONPATH": search_path, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    return _harmony_from_the_model(place) | script_environment(arm, place) | own


def builtin_worker(arm: Arm, place: Place) -> Launch:
    """Plan the launch of the scripted model as a small gRPC worker, which starts far sooner than an engine."""
    port = place.new_port()
    argv = own_program("scripted.grpc_worker", place.source, "--served-model-name", arm.model, "--port", str(port))
    for name in ("--reasoning-parser", "--generation-config", "--override-generation-config"):
        argv += flag(name, value_in(arm.engine_args, name))
    if value_in(arm.engine_args, "--sampling-defaults") == "openai":  # SGLang's way to ignore the model's own.
        argv += ("--generation-config", "vllm")
    return Launch(grpc_url(port), (Step("worker", argv, port, script_environment(arm, place)),))


def has_builtin_worker() -> bool:
    """Whether the gRPC stubs that the built-in worker and the relay need are installed."""
    return importlib.util.find_spec("smg_grpc_proto") is not None


def headers_with(ticket: str) -> dict[str, str]:
    # SMG makes the reply's id from this header, so it starts as such an id does.
    return dict.fromkeys((HEADER, _SGLANG_HEADER), f"chatcmpl-{ticket}")


class TicketRequest:
    """The `TokenRequest` that carries a ticket, under which the engine's side leaves the ids."""

    def __init__(self, mailbox: Mailbox, body: bytes) -> None:
        self._mailbox = mailbox
        self.ticket = new_ticket()
        self.body = body
        self.headers: Mapping[str, str] = headers_with(self.ticket)

    def take(self, answer: bytes) -> tuple[bytes, TurnTokens | None]:
        return answer, tokens_in(self._mailbox.collect(self.ticket))


def tokens_in(note: Note | None) -> TurnTokens | None:
    return TurnTokens(note.prompt, note.output, note.settings) if note and note.prompt else None


def through_mailbox(folder: str | None) -> TokenSource | None:
    return functools.partial(TicketRequest, Mailbox(folder)) if folder else None


def _harmony_from_the_model(place: Place) -> dict[str, str]:
    """The variable that names a scripted model's own copy of harmony's vocabulary, if it has one."""
    has_vocabulary = place.scripted and Path(place.source, o200k.FILE).exists()
    return {o200k.FOLDER_VARIABLE: place.source} if has_vocabulary else {}


def harmony_environment(place: Place) -> dict[str, str]:
    """The variable that names a copy of harmony's vocabulary on this machine, unless the user has set it.

    Frontends would otherwise download it, and some releases of SMG do so whatever the model.
    """
    if own := _harmony_from_the_model(place):
        return own
    if o200k.FOLDER_VARIABLE in os.environ or (source := o200k.find()) is None:
        return {}
    folder = cache_dir() / "harmony"
    if not (folder / o200k.FILE).exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f"draft-{os.getpid()}"
            shutil.copyfile(source, draft)
            draft.replace(folder / o200k.FILE)
        except OSError:
            return {}  # Most releases of SMG start without it, so a cache that cannot be written stops no run.
    return {o200k.FOLDER_VARIABLE: str(folder)}
