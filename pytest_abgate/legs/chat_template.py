"""Finds and checks the Jinja file that an arm's `chat_template` names."""

from pathlib import Path

import jinja2

from pytest_abgate.errors import suggest
from pytest_abgate.limits import SETTINGS_FILE_BYTES

BUILTIN = "builtin:"
_FOLDER = Path(__file__).with_name("templates")


def builtin_template(name: str) -> Path:
    """The file behind a name such as `builtin:hermes`."""
    known = {f"{BUILTIN}{path.stem}": path for path in _FOLDER.glob("*.jinja")}
    if name not in known:
        raise ValueError(f'"{name}" is unknown. {suggest(name, known)}')
    return known[name]


def checked_template(path: Path) -> Path:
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
