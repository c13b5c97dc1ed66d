"""Lists the rows of a leg's Gym environments as tasks."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_abgate.errors import InputError
from pytest_abgate.records import Harness
from pytest_abgate.suites.gym import files
from pytest_abgate.suites.gym.listing import Domain, GymLeg, listing
from pytest_abgate.suites.harness import fingerprint
from pytest_abgate.suites.protocol import Catalog, DomainState, Player, PlayerContext, Saved, Suite, Task

_ATTACHED = (
    "Your own Gym calls the models, past the tap. So there is no wire record, replay, retry count or request latency, "
    "faults are only those that a rollout shows, sampling and max_steps are your Gym's, and a rollout that an arm's "
    "bad answer ended is unscored, not 0."
)
_UNREPEATABLE = "draws unseeded random numbers, so the arms get different tasks and a rerun cannot repeat a loss"


class Row(NamedTuple):
    """The data of a Gym task: its row, and the size of its environment."""

    row: dict[str, Any]
    ports: int
    """The number of servers that the row's environment has."""


class Gym(Suite[GymLeg]):
    """The NeMo Gym suite, in which each row of an environment is a task."""

    name = "gym"
    keys = GymLeg

    def catalog(self, leg: GymLeg) -> Catalog:
        version, domains, refused = listing(leg)
        if refused:
            raise InputError(" ".join(f"[{name}] {reason}" for name, reason in refused.items()))
        notices = [
            f"{name} runs on Gym's {len(each.lines)} example rows. Name a JSONL file in data for a real measurement."
            for name, each in domains.items()
            if each.purpose == "example"
        ]
        notices += [f"{name} {_UNREPEATABLE}." for name, each in domains.items() if not each.repeats]
        if leg.agents:
            notices.append(_ATTACHED)
        return Catalog(
            harness=Harness(name=files.HARNESS, version=version, fingerprint="attached" if leg.agents else "hosted"),
            tasks={name: list(_tasks(name, each)) for name, each in domains.items()},
            fingerprints={name: _fingerprint(each) for name, each in domains.items()},
            notices=tuple(notices),
            tapped=not leg.agents,
        )

    def domains(self, leg: GymLeg) -> dict[str, DomainState]:
        _, domains, refused = listing(leg, survey=True)
        states = {name: _state(name, each) for name, each in domains.items()}
        return states | {name: DomainState(lacks=reason) for name, reason in refused.items()}

    def player(self, leg: GymLeg, context: PlayerContext) -> Player:
        from pytest_abgate.suites.gym.player import GymPlayer

        return GymPlayer(leg, context)

    def read_path(self, path: Path) -> Saved | None:
        return files.read(path)


def _state(name: str, domain: Domain) -> DomainState:
    if domain.purpose == "unprepared":
        return DomainState(remark=f"the first run prepares its rows with {domain.source}, which needs the network")
    try:
        count = len(list(_tasks(name, domain)))
    except InputError as error:
        return DomainState(lacks=str(error))
    remarks = [f"{domain.purpose} rows", *(f"needs a {party}" for party in domain.parties if party != "agent")]
    if domain.uses_a_sandbox:
        remarks.append("needs a sandbox")
    if not domain.repeats:
        remarks.append(_UNREPEATABLE)
    return DomainState(count, remark="; ".join(remarks))


def _tasks(name: str, domain: Domain) -> Iterator[Task]:
    if not domain.lines:
        raise InputError(f"{domain.source} has no rows.")
    for index, (number, row) in enumerate(domain.lines):
        if problem := _problem(row, domain.verifier or name):
            raise InputError(f"{domain.source}: line {number}: {problem}. Mend that row.")
        family = str(row.get("subset_for_metrics") or row.get("category") or "")
        # Saved inputs may be given as data, and their indices and agent are another run's.
        own = {key: value for key, value in row.items() if not key.startswith("_ng_") and key != "agent_ref"}
        yield Task(name, str(index), family, domain.parties, Row(own, domain.ports))


def _problem(row: dict[str, Any], verifier: str) -> str | None:
    """Say what makes a row unusable, or return None."""
    request = row.get("responses_create_params")
    if not isinstance(request, dict) or not isinstance(request.get("input"), str | list):
        return "it has no responses_create_params.input"
    # Gym's schema allows these rows, which then score 0 whatever the model says.
    if verifier == "mcqa" and not row.get("expected_answer"):
        return "it has no expected_answer"
    if verifier == "mcqa" and not row.get("template_metadata"):
        letters = {
            letter.upper() for option in row.get("options") or () for letter, text in option.items() if text is not None
        }
        if not letters:
            return "it has no options"
        if str(row["expected_answer"]).strip().upper() not in letters:
            return "its expected_answer is not among its options"
    return None


def _fingerprint(domain: Domain) -> str:
    """Hash a domain's rows, and the configuration and code of its servers."""
    code = [fingerprint(folder, folder.glob("*.py")) for folder in domain.code]
    whole = json.dumps([[row for _, row in domain.lines], domain.config, code], sort_keys=True)
    return hashlib.sha256(whole.encode()).hexdigest()[:12]
