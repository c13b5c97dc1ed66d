"""Reads a leg's `cases` file. Conformance plays its cases, and every exact check obeys its known entries."""

from pathlib import Path

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs.file import read_toml
from pytest_abgate.legs.validation import validate
from pytest_abgate.scripted.derivation import DERIVED
from pytest_abgate.scripted.families import FAMILIES
from pytest_abgate.suites.conformance.case import CaseFile, Known


def read_cases(path: Path | None) -> CaseFile:
    if path is None:
        return CaseFile()
    table = read_toml(path, str(path))
    try:
        file = validate(CaseFile, table, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for families in [case.families for case in file.case] + [known.families for known in file.known]:
        if unknown := next((name for name in families if not _is_a_family(name)), None):
            remedy = suggest(
                unknown, FAMILIES, f"Write the name of your own .toml file, or one of {', '.join(FAMILIES)}."
            )
            raise InputError(f'{path}: family "{unknown}" is unknown. {remedy}')
    return file


def _is_a_family(name: str) -> bool:
    """Whether this can be a family's name. The file may serve other legs too, whose families we do not see."""
    return name in FAMILIES or name.startswith(DERIVED) or name.endswith(".toml")


def known_for(file: CaseFile, family: str | None) -> list[Known]:
    """The known entries that hold for a model family."""
    return [each for each in file.known if not each.families or family in each.families]
