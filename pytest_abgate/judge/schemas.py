"""Holds a call's arguments against its tool's JSON schema, in a time that grows only in step with their size.

A schema and a model can together keep a plain validator busy for ever. So patterns run on Rust's regex engine, which
never backtracks, and the validator's steps are counted.
"""

import contextvars
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema
import referencing
from pydantic_core import SchemaError, SchemaValidator, core_schema

from pytest_abgate.judge.values import typed
from pytest_abgate.wire.json_text import loads

Errors = Iterator[jsonschema.ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]
"""Checks one keyword of a schema. It gets the validator, the keyword's value, the instance and the schema."""

_STEPS_PER_CHARACTER = 10
_MOST_RETYPED = 100
_steps_left: contextvars.ContextVar[Iterator[int]] = contextvars.ContextVar("steps_left")


def first_mismatch(schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    """Describe the first way in which the arguments break the schema, as `.path: message`, or return None."""
    try:
        text = json.dumps(schema)
        _steps_left.set(iter(range(_STEPS_PER_CHARACTER * (len(text) + len(json.dumps(arguments))))))
        error = next(_validator(text).iter_errors(arguments), None)
    except Exception:  # A schema that cannot be applied, for any reason, is not the arm's fault.
        return None
    if error is None:
        return None
    return f"{''.join(f'.{part}' for part in error.absolute_path)}: {error.message[:160]}"


def fits_if_retyped(schema: dict[str, Any], arguments: dict[str, Any]) -> bool:
    """Whether the arguments fit once each unfit value is read as its own text, or each unfit text as JSON."""
    retyped, alone = dict(arguments), {**schema, "required": []}
    for key, value in list(arguments.items())[:_MOST_RETYPED]:
        if first_mismatch(alone, {key: value}):
            retyped[key] = loads(value) if isinstance(value, str) else typed(value)
            if retyped[key] is None:
                return False
    return first_mismatch(schema, retyped) is None


@functools.lru_cache(maxsize=512)
def _validator(schema: str) -> Any:
    draft = jsonschema.validators.validator_for(json.loads(schema), default=jsonschema.Draft202012Validator)
    keywords: dict[str, Any] = {
        **draft.VALIDATORS,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    if "patternProperties" in schema:
        # The library would run those patterns by itself for this keyword.
        keywords.pop("unevaluatedProperties", None)
    kind = jsonschema.validators.create(
        draft.META_SCHEMA, {name: _counted(each) for name, each in keywords.items()}, type_checker=draft.TYPE_CHECKER
    )
    # With a registry of its own, a $ref is never fetched.
    return kind(json.loads(schema, object_hook=_without_draft), registry=referencing.Registry())


def _without_draft(table: dict[str, Any]) -> dict[str, Any]:
    """Drop `$schema`, on seeing which the library would go back to its own keywords."""
    if isinstance(table.get("$schema"), str):
        del table["$schema"]
    return table


def _counted(keyword: Keyword) -> Keyword:
    def check(validator: Any, value: Any, instance: Any, schema: Any) -> Errors:
        if next(_steps_left.get(), None) is None:
            raise TimeoutError("the schema takes too many steps")
        return keyword(validator, value, instance, schema)

    return check


@functools.lru_cache(maxsize=512)
def _compiled(pattern: str) -> SchemaValidator | None:
    """Compile a pattern, or return None for one that needs backtracking, such as a look-ahead."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None


def _matches(pattern: str, text: str) -> bool | None:
    """Whether the pattern is found in the text, or None if that cannot be told."""
    compiled = _compiled(pattern)
    return compiled.isinstance_python(text) if compiled else None


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Errors:
    if isinstance(instance, str) and _matches(pattern, instance) is False:
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: dict[str, Any], instance: Any, schema: Any) -> Errors:
    if isinstance(instance, dict):
        for pattern, key in itertools.product(patterns, instance):
            if _matches(pattern, key):
                yield from validator.descend(instance[key], patterns[pattern], path=key)


def _additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Errors:
    if isinstance(instance, dict):
        patterns = schema.get("patternProperties", ())
        unmatched = {key: instance[key] for key in instance if all(_matches(each, key) is False for each in patterns)}
        usual = jsonschema.Draft202012Validator.VALIDATORS["additionalProperties"]
        yield from usual(validator, allowed, unmatched, {"properties": schema.get("properties", {})})


def _unique_items(validator: Any, wanted: bool, instance: Any, schema: Any) -> Errors:
    if wanted and isinstance(instance, list) and len(set(map(typed, instance))) < len(instance):
        yield jsonschema.ValidationError(f"{instance!r} has non-unique elements")
