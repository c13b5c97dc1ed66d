"""Turns a leg's merged table into a checked `Leg`, or into one line that says what to change."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from pytest_abgate.errors import InputError, counted, refuse_misspelt, suggest
from pytest_abgate.legs.file import Raw
from pytest_abgate.legs.schema import SHARED_ARM_KEYS, SHARED_KIND_KEYS, Arm, Leg
from pytest_abgate.legs.typed_text import as_its_key_takes_it
from pytest_abgate.records import ROLES, Role
from pytest_abgate.wire.chat import HARNESS_FIELDS

Model = TypeVar("Model", bound=BaseModel)
_MEMBER = re.compile(r"function-|(float|int|bool|str)$|constrained-|(dict|tuple|literal)\[")
"""How pydantic names the members of a union."""
_RESERVED_FIELDS = (*HARNESS_FIELDS, "api_key", "api_base")


def resolve(raw: Raw, base: Path, kinds: Mapping[str, type[Arm]], suites: Mapping[str, type[Leg]]) -> Leg:
    """Validate a leg's merged table with the classes of its suite and its kinds. Paths count from `base`.

    The errors do not name the file or the leg: the caller puts those names in front.
    """
    suite = _choice("suite", raw.get("suite", "tau2"), suites)
    # A misspelt leg key comes first, since it is often why an arm lacks something.
    for key in raw:
        if key not in suites[suite].model_fields:
            raise InputError(_unknown_key(suites[suite], (key,), ""))
    roles = ROLES[1:] if _is_absent(raw.get("baseline")) else ROLES
    names = {role: _kind(role, raw.get(role), kinds) for role in roles}
    arms: Raw = {}
    for role, kind in names.items():
        name = role if names.get("baseline") == names["candidate"] else kind
        table = {"name": name, **raw[role], "kind": kind}
        for key in SHARED_KIND_KEYS:
            if key not in kinds[kind].model_fields and any(key in kinds[each].model_fields for each in names.values()):
                table.pop(key, None)
        arms[role] = validate(kinds[kind], table, base, f"{role}.")
    exclusive = [arm.exclusive for arm in arms.values() if arm.exclusive]
    in_turn = {"mode": "sequential"} if len(set(exclusive)) < len(exclusive) else {}
    leg = validate(suites[suite], {**raw, "baseline": None, **arms, **in_turn, "suite": suite}, base)
    _check_names(leg)
    if leg.takes_gpus:
        _check_gpus(leg)
    if reserved := next((key for key in leg.sampling if key in _RESERVED_FIELDS), None):
        raise InputError(f"sampling.{reserved} is set by the harness. Leave it out.")
    return leg


def _is_absent(table: Any) -> bool:
    """Whether the leg has no baseline.

    `baseline = false` takes away the baseline that [defaults] gives. The keys for both arms do not make a baseline.
    """
    if isinstance(table, dict):
        return table.keys() <= set(SHARED_ARM_KEYS)
    return str(table).strip().lower() in ("none", "false")


def _choice(key: str, value: Any, known: Mapping[str, object]) -> str:
    name = str(value).strip().lower()
    if name not in known:
        own = f"Choose from: {', '.join(known)}. To add your own, put its hook in the conftest.py beside this file."
        raise InputError(f'{key} "{value}" is unknown. {suggest(name, known, own)}')
    return name


def _kind(role: Role, table: Any, kinds: Mapping[str, type[Arm]]) -> str:
    if not isinstance(table, dict) or "kind" not in table:
        raise InputError(f'{role} has no kind. Write {role} = {{ kind = "vllm" }}, or one of: {", ".join(kinds)}.')
    return _choice(f"{role}.kind", table["kind"], kinds)


def validate(model: type[Model], table: Raw, base: Path, prefix: str = "") -> Model:
    """Validate a table with pydantic, and raise its first complaint as one line.

    The message quotes no values, since a value may be an API key.
    """
    try:
        return model.model_validate(as_its_key_takes_it(table, model), context={"base": base})
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = (prefix + ".".join(str(part) for part in problem["loc"] if not _MEMBER.match(str(part)))).rstrip(".")
    if problem["type"] == "extra_forbidden":
        raise InputError(_unknown_key(model, problem["loc"], prefix))
    if problem["type"] == "missing":
        raise InputError(f"{key} is missing. Add it.")
    message = problem["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
    full_stop = "" if message.endswith(("?", ".")) else "."
    message = re.sub(r"valid dictionary.*", "table", message)
    message = re.sub(r"^(Input|String|Tuple) should", "must", message)
    raise InputError(f"{key} {message}{full_stop}".lstrip())


def _unknown_key(model: type[BaseModel], place: tuple[int | str, ...], prefix: str) -> str:
    """The message for a key that its table does not have, with the nearest key that it does have."""
    *parents, key = place
    for parent in parents:
        if isinstance(parent, str) and parent in model.model_fields:
            annotation = model.model_fields[parent].annotation
            tables = [annotation, *get_args(annotation)]
            model = next(table for table in tables if isinstance(table, type) and issubclass(table, BaseModel))
    known = list(model.model_fields)
    if issubclass(model, Leg):
        known += SHARED_ARM_KEYS
        if key in Arm.model_fields:
            return f'"{key}" belongs to one arm. Write baseline.{key} or candidate.{key}.'
    return f'unknown key "{prefix}{".".join(map(str, place))}". {suggest(str(key), known)}'


def _check_names(leg: Leg) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", leg.name, re.ASCII):
        raise InputError("its name is part of node ids and folders. Use only letters, digits and . _ + -")
    if not leg.domains:
        raise InputError("domains is empty. List at least one.")
    selectors = [*leg.domains, "task-"] if len(leg.domains) > 1 else ["task-"]
    for word in selectors:
        if word.lower() in leg.name.lower():
            raise InputError(f'its name holds "{word}", so `-k {word}` would select the whole leg. Rename it.')
    if isinstance(leg.min_score, dict):
        refuse_misspelt("min_score", leg.min_score, leg.domains)
    if leg.baseline and leg.baseline.name == leg.candidate.name:
        raise InputError(f'both arms are named "{leg.baseline.name}". Change baseline.name or candidate.name.')


def _check_gpus(leg: Leg) -> None:
    for role, arm in leg.arms.items():
        if "CUDA_VISIBLE_DEVICES" in arm.env:
            raise InputError(f"{role}.env sets CUDA_VISIBLE_DEVICES, which would bypass the GPU locks. Use gpus.")
        if arm.device == "cpu":
            continue
        if arm.gpus and arm.gpus_needed % arm.nodes:
            raise InputError(
                f"{arm.nodes} nodes cannot share the {role}'s {counted(arm.gpus_needed, 'GPU')} evenly. Change tp."
            )
        needed = arm.gpus_per_node
        if arm.gpus and arm.gpus != "auto" and len(arm.gpus) < needed:
            if needed == arm.tp:
                why = f"tp = {arm.tp}"
            elif arm.nodes > 1:
                why = f"it needs {needed} on each node"
            else:
                why = f"with its engine_args it needs {needed}"
            noun = "GPUs" if len(arm.gpus) > 1 else "GPU"
            raise InputError(
                f'{role}.gpus has {len(arm.gpus)} {noun}, but {why}. List {needed} GPUs, or use gpus = "auto".'
            )
    listed = [set(arm.gpus) for arm in leg.arms.values() if arm.gpus != "auto" and arm.device == "gpu"]
    if leg.mode == "concurrent" and len(listed) == 2 and (both := listed[0] & listed[1]):
        raise InputError(
            f"baseline.gpus and candidate.gpus overlap on GPU {', '.join(map(str, sorted(both)))}. "
            'Give each arm its own, or use mode = "sequential".'
        )
