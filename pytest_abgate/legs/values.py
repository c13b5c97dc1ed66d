"""Value types that accept what people type: `"0,1"` for a list, one string for arguments, a name for a template."""

import datetime
import os
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit, urlunsplit

import jinja2
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from pytest_abgate.errors import suggest
from pytest_abgate.limits import MOST_TRIALS, SETTINGS_FILE_BYTES
from pytest_abgate.wire.chat import CHAT

_BUILTIN = "builtin:"
_FOLDER = Path(__file__).with_name("templates")

_KEY_FLAG = re.compile(r"--(api[-_]key|hf[-_]token)(=|$)")


def _builtin_template(name: str) -> Path:
    """The file behind a name such as `builtin:hermes`."""
    known = {f"{_BUILTIN}{path.stem}": path for path in _FOLDER.glob("*.jinja")}
    if name not in known:
        raise ValueError(f'"{name}" is unknown. {suggest(name, known)}')
    return known[name]


def _checked_template(path: Path) -> Path:
    """Refuse a file that a frontend would refuse only after the weights had loaded, or only at the first request."""
    try:
        if path.stat().st_size > SETTINGS_FILE_BYTES:
            raise ValueError(f"names {path}, which is larger than the limit of {SETTINGS_FILE_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8")
    except OSError as error:
        raise ValueError(f"names {path}, which cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"names {path}, which is not UTF-8. Save it as that") from None
    if not text.strip():
        raise ValueError(f"names {path}, which is empty")
    try:
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do"]).parse(text)
    except jinja2.TemplateSyntaxError as error:
        # Frontends add tags of their own, such as transformers' `generation`.
        if "unknown tag" not in str(error):
            raise ValueError(f"names {path}, whose line {error.lineno} is not Jinja: {error.message}") from None
    return path


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _text(value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("must not hold a NUL character")
    # TOML reads a bare 12:00:00 as a time, and 2026-12-26 as a date.
    is_scalar = isinstance(value, int | float | datetime.time | datetime.date) and not isinstance(value, bool)
    return str(value) if is_scalar else value


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def commas(value: Any) -> Any:
    """Split a string at its commas, and leave any other value as it is."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _unique(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if twice := next((value for value, count in Counter(values).items() if count > 1), None):
        raise ValueError(f"lists {twice} twice. List it once")
    return values


def _gpus(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    parts = value if isinstance(value, list | tuple) else re.split(r"[,\s]+", re.sub(r"\s*-\s*", "-", str(value)))
    numbers: list[int] = []
    for part in filter(None, (str(part).strip() for part in parts)):
        span = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise ValueError(f'has "{part}", which is not a GPU number. Write [0, 1], "0-3" or "auto"')
        numbers += range(int(span[1]), int(span[2] or span[1]) + 1)
    if len(set(numbers)) < len(numbers):
        raise ValueError("lists a GPU twice. List each once")
    return tuple(numbers)


def _arguments(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return shlex.split(re.sub(r"\\\r?\n", " ", value))
    except ValueError:
        raise ValueError("has a quote that is never closed. Close it, or write a list of arguments") from None


def _clean_arguments(arguments: tuple[str, ...]) -> tuple[str, ...]:
    for argument in arguments:
        if found := _KEY_FLAG.match(argument):
            raise ValueError(f"has --{found[1]}, which would show the key to anyone who runs ps. Use the environment")
    return tuple(os.path.expanduser(argument) for argument in arguments)


def located(value: Any, info: ValidationInfo) -> Any:
    """Make a path absolute. Relative paths count from the legs file, so that a leg means the same from any folder."""
    if not isinstance(value, str):
        return value
    base = (info.context or {}).get("base", ".")
    return os.path.abspath(os.path.join(base, os.path.expanduser(_text(value).strip())))


def _template_file(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and value.strip().startswith(_BUILTIN):
        return _builtin_template(value.strip())
    return located(value, info)


def _family(value: str, info: ValidationInfo) -> str:
    return located(value, info) if value.endswith(".toml") else value


def _edit(pair: tuple[str, str]) -> tuple[str, str]:
    try:
        re.sub(*pair, "")
    except (re.error, IndexError) as error:
        raise ValueError(f"is no regular expression with its replacement: {error}") from None
    return pair


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _origin(value: str) -> str:
    parts = urlsplit(value if "://" in value else f"http://{value}")
    if parts.username or parts.password or parts.query:
        raise ValueError("must not hold a password or a query. Name the key's variable in api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in value:
        raise ValueError("is not an HTTP address. Write it like http://127.0.0.1:8000/v1")
    return urlunsplit((parts.scheme, parts.netloc, parts.path.rstrip("/").removesuffix("/run"), "", ""))


def _url(value: str) -> str:
    url = value.removesuffix(f"/{CHAT.path}")
    return url if re.search(r"/v\d+[a-z\d]*(/|$)", urlsplit(url).path) else f"{url}/v1"


def _variable(value: str) -> str:
    name = value.removeprefix("$")
    # The value is not quoted back, since the usual mistake is to paste the key itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or re.match(r"(hf|gsk|sk)_[A-Za-z0-9]{20}", name):
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


def _parser(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() in ("", "none") else _trimmed(value)


def _env_value(value: Any) -> Any:
    return str(int(value)) if isinstance(value, bool) else _text(value)


Text = Annotated[str, BeforeValidator(_text)]
Word = Annotated[str, Field(min_length=1), BeforeValidator(_text), BeforeValidator(_trimmed)]
Words = Annotated[tuple[Word, ...], BeforeValidator(commas), AfterValidator(_unique)]
"""A list of distinct names, which a leg may also write as one string with commas."""
Count = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Positive = Annotated[int, Field(ge=1, le=100_000_000), BeforeValidator(_number)]
Trials = Annotated[int, Field(ge=1, le=MOST_TRIALS), BeforeValidator(_number)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Gpus = Annotated[tuple[int, ...] | Literal["auto"], BeforeValidator(_gpus)]
Arguments = Annotated[tuple[Text, ...], BeforeValidator(_arguments), AfterValidator(_clean_arguments)]
Location = Annotated[Path, BeforeValidator(located)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(commas)]
ChatTemplate = Annotated[Path, BeforeValidator(_template_file), AfterValidator(_checked_template)]
FamilyName = Annotated[Word, AfterValidator(_family)]
"""The name of a built-in family, or the path of a family's file."""
Edit = Annotated[tuple[str, str], AfterValidator(_edit)]
Device = Annotated[Literal["gpu", "cpu"], BeforeValidator(_lower)]
Origin = Annotated[Word, AfterValidator(_origin)]
Url = Annotated[Origin, AfterValidator(_url)]
Dollars = Seconds
Variable = Annotated[Word, AfterValidator(_variable)]
Parser = Annotated[str | None, BeforeValidator(_parser)]
Env = dict[Variable, Annotated[str, BeforeValidator(_env_value)]]
