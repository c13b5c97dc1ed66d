"""Judges a call's arguments: against its tool's JSON schema, and against the values that another reading has."""

import contextvars
import functools
import html
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema
import referencing
from pydantic_core import SchemaError, SchemaValidator, core_schema

from pytest_abgate.json_text import clipped, loads

Errors = Iterator[jsonschema.ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]
"""Checks one keyword of a schema. It gets the validator, the keyword's value, the instance and the schema."""

_STEPS_PER_CHARACTER = 10
_MOST_RETYPED = 100
_steps_left: contextvars.ContextVar[Iterator[int]] = contextvars.ContextVar("steps_left")

_TYPE_NAMES = {str: "text", bool: "a boolean", int: "a number", float: "a number", list: "a list", dict: "an object"}


def first_mismatch(schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    """Describe the first way in which the arguments break the schema, as `.path: message`, or return None.

    A schema and a model can together keep a plain validator busy for ever. So patterns run on Rust's regex engine,
    which never backtracks, and the validator's steps are counted.
    """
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


def _plain(value: Any) -> Any:
    """Turn each whole float, such as 2.0, into an integer, since a tool would not notice that difference."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def typed(value: Any) -> str:
    """Write a value as text that is equal for equal values, in any key order. Unlike ==, it tells true from 1."""
    return json.dumps(_plain(clipped(value)), sort_keys=True, ensure_ascii=False)


def describe_change(written: Any, got: Any) -> str:
    """Say in what way an argument's value was changed, in words that fit every such change."""
    was, now = (_TYPE_NAMES.get(type(value), "null") for value in (written, got))
    if was != now:
        return f"{was} became {now}"
    if isinstance(written, str):
        ways = {"text was trimmed": written.strip(), "quotes were stripped": written.strip('"')}
        ways["entities were decoded"] = html.unescape(written)
        return next((way for way, result in ways.items() if got == result), "text was changed")
    return f"{was} was changed"


def _reads_as(text: str, value: Any) -> bool:
    """Whether a parser that guesses types could make `value` of this text."""
    text = text.strip()
    if value is None:
        return text.lower() in ("null", "none")
    if text.isdigit():
        text = text.lstrip("0") or "0"
    elif text.isalpha():
        text = text.lower()
    return typed(loads(text)) == typed(value)


def _is_the_altered_text(ours: str, theirs: str, said: str) -> bool:
    """Whether one text is a trimmed, padded, unquoted or decoded form of the other, and ours is the altered one."""
    short, long = sorted((ours, theirs), key=len)
    unpadded = long.lstrip("0") if long.isdigit() else None
    if short not in (long.strip(), long.strip("\n"), html.unescape(long), loads(long), unpadded):
        return False
    # If a value appeared in a user's or a tool's message, we take it as correct. Otherwise we take the longer one, as
    # parsers trim and decode far more often than they add. The exception is the newlines of some families' markup.
    short_was_given, long_was_given = (text in said or json.dumps(text)[1:-1] in said for text in (short, long))
    was_added = not long_was_given and (short_was_given or long == f"\n{short}\n")
    return ours == (long if was_added else short)


def _is_mangled(ours: Any, theirs: Any, said: str) -> bool:
    if isinstance(ours, str) and isinstance(theirs, str):
        return ours != theirs and _is_the_altered_text(ours, theirs, said)
    # Text is mangled into a number or a flag, but a list or an object into text.
    if isinstance(ours, str):
        return isinstance(theirs, list | dict) and _reads_as(ours, theirs)
    return isinstance(theirs, str) and not isinstance(ours, list | dict) and _reads_as(theirs, ours)


def _is_what_was_said(theirs: Any, ours: Any, said: str) -> bool:
    """Whether their value is a text from the conversation, and ours is more than that text without its quotes."""
    if not isinstance(theirs, str) or theirs.lower() == typed(ours):
        return False
    return theirs in said or json.dumps(theirs)[1:-1] in said


def alterations(ours: Any, theirs: Any, place: str, said: str, *, is_one_output: bool) -> Iterator[str]:
    """Describe each place where our value is theirs retyped, trimmed, padded, unquoted or decoded.

    A model may write `true` in one sample and `"true"` in the next. So unless both replies come from one output, only
    a text that the conversation supplied can show that a parser changed it.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours:
            if key in theirs:
                yield from alterations(ours[key], theirs[key], f"{place}.{key}", said, is_one_output=is_one_output)
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, (first, second) in enumerate(zip(ours, theirs, strict=False)):
            yield from alterations(first, second, f"{place}[{index}]", said, is_one_output=is_one_output)
    elif (is_one_output or _is_what_was_said(theirs, ours, said)) and _is_mangled(ours, theirs, said):
        yield f"{place} came back as {typed(ours)[:80]}, not {typed(theirs)[:80]}"
