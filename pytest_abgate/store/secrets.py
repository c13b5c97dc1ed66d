"""Knows the keys, so that none is ever written down."""

import json
import re
from collections.abc import Collection, Iterable, Mapping

MASK = "[redacted]"
_SECRET_NAME = re.compile(r"(API_?KEY|ACCESS_KEY|_KEY$|^KEY$|TOKEN$|SECRET|PASSWORD|PASSWD)", re.IGNORECASE)
# Shorter values are placeholders such as "EMPTY". Masking those would damage ordinary text.
_SHORTEST = 8


def looks_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        keys = {value.strip() for value in values if len(value.strip()) >= _SHORTEST}
        # A server that echoes a key does so inside JSON, and some writers escape the slashes.
        escaped = {json.dumps(key)[1:-1] for key in keys}
        forms = keys | escaped | {form.replace("/", r"\/") for form in escaped}
        self.values = tuple(sorted(forms, key=len, reverse=True))

    @classmethod
    def among(cls, environments: Iterable[Mapping[str, str]], named: Collection[str]) -> "Secrets":
        """The values of the `named` variables, and of all whose names look like a key's."""
        return cls(
            value
            for environment in environments
            for name, value in environment.items()
            if name in named or (looks_secret(name) and not value.isdigit() and not value.startswith("/"))
        )

    def redact(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, MASK)
        return text

    def redact_bytes(self, data: bytes) -> bytes:
        for value in self.values:
            data = data.replace(value.encode(errors="replace"), MASK.encode())
        return data
