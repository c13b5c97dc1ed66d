"""Knows the keys, so that none is ever written down."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pytest_abgate.records import Record

MASK = "[redacted]"
_KEY_NAME = re.compile(r"API_?KEY|^HF_TOKEN$", re.IGNORECASE)
_SECRET_NAME = re.compile(r"API_?KEY|(^|_)KEY$|TOKEN$|SECRET|PASSWORD|PASSWD", re.IGNORECASE)
_OWN_FIELDS = frozenset(
    ("arm", "blame", "mode", "outcome", "party", "phase", "played_by", "scoring", "started", "state", "wire")
)
"""The fields of records whose values are words of ours."""


def looks_secret(name: str) -> bool:
    """Whether a variable's name suggests that it holds a key, a token or a password."""
    return _SECRET_NAME.search(name) is not None


def _is_key(value: str, *, certain: bool) -> bool:
    """Whether a value should be masked. `certain` means that its variable is known to hold a key.

    Masking a placeholder such as EMPTY, or the value of a SORT_KEY, would damage ordinary text.
    """
    word = re.fullmatch(r"[A-Za-z_]*|[\d.]*", value) is not None
    if certain:
        return len(value) >= (8 if word else 5)
    return len(value) >= (20 if word else 10) and not value.startswith("/")


class Secrets:
    """The keys that a run knows of, which it masks in everything that it writes."""

    def __init__(self, keys: Collection[str] = ()) -> None:
        self._keys = keys
        # A server that echoes a key does so inside JSON, and some writers escape the slashes.
        escaped = {json.dumps(key)[1:-1] for key in keys}
        forms = {*keys, *escaped, *(form.replace("/", r"\/") for form in escaped)}
        self.values = tuple(sorted(forms, key=len, reverse=True))

    @classmethod
    def among(cls, environments: Iterable[Mapping[str, str]], named: Collection[str]) -> "Secrets":
        """Collect the values of the `named` variables, and of every variable whose name looks like a key's."""
        keys = []
        for environment in environments:
            for name, value in environment.items():
                if name in named or looks_secret(name):
                    certain = name in named or _KEY_NAME.search(name) is not None
                    if _is_key(value.strip(), certain=certain):
                        keys.append(value.strip())
        return cls(keys)

    def sparing(self, identifiers: Iterable[str]) -> "Secrets":
        """Leave out each value that is part of one of these names. It is public, whatever its variable is called."""
        public = "\n".join(identifiers)
        return Secrets([key for key in self._keys if key not in public])

    def masked_json(self, record: Record, indent: int | None = None) -> str:
        """Write a record as JSON. Only its texts are masked, and never its keys, its numbers or our own words."""
        text = record.model_dump_json(indent=indent)
        if any(value in text for value in self.values):
            return str(self.masked(record).model_dump_json(indent=indent))
        return text

    def masked(self, value: Any) -> Any:
        """Return a record or a JSON value with the keys masked in its texts."""
        if isinstance(value, Record):
            return value.model_copy(update={name: self.masked(each) for name, each in value if name not in _OWN_FIELDS})
        if isinstance(value, dict):
            return {key: self.masked(each) for key, each in value.items()}
        # Named tuples, such as a pair's key, hold only identifiers.
        if type(value) in (list, tuple):
            return type(value)(map(self.masked, value))
        return self.redact(value) if isinstance(value, str) else value

    def redact(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, MASK)
        return text

    def redact_bytes(self, data: bytes) -> bytes:
        for value in self.values:
            data = data.replace(value.encode(errors="replace"), MASK.encode())
        return data


def written_key(value: object, place: str = "") -> str | None:
    """Return the dotted path at which a table holds a key or a password, rather than naming its variable.

    Return None if it holds none. This is for tables that go into the manifest.
    """
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in items:
            if found := written_key(each, f"{place}.{key}".lstrip(".")):
                return found
        return None
    name = re.sub("(?i)authorization", "API_KEY", place.rpartition(".")[2].replace("-", "_"))
    if not isinstance(value, str) or "${" in value or name.endswith("_env"):
        return None
    is_key = bool(Secrets.among([{name: value}], ()).values)
    has_password = re.search(r"://[^/@\s]*:[^/@\s]+@", value) is not None
    return place if is_key or has_password else None
