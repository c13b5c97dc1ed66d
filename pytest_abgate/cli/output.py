"""How the subcommands print, save and exit."""

from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.records import Record
from pytest_abgate.report.text import one_line


def say(line: str) -> None:
    print(one_line(line), flush=True)


def save_json(path: str | None, record: Record) -> None:
    if path:
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from None


def exit_code(state: str | None) -> int:
    return {"regression": 1, "incomplete": 2}.get(state or "", 0)
