"""The manual lists what the product has."""

import re
from pathlib import Path

import pytest_abgate
from pytest_abgate.cli.main import parser
from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS
from pytest_abgate.legs.schema import ModelScript, Quirks, Script, Simulator
from pytest_abgate.plan.registry import load_registry
from pytest_abgate.verdict.summary import Summary
from tests.support.site import ROOT


def unmentioned(page, names):
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text()))
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", code)]


def test_every_key_kind_and_fault_is_documented():
    registry = load_registry(Path("/nowhere/legs.toml"))
    tables = [each.keys for each in (*registry.kinds.values(), *registry.suites.values())]

    assert unmentioned("reference/legs.md", [key for table in (*tables, Simulator) for key in table.model_fields]) == []
    assert unmentioned("reference/legs.md", [*registry.kinds, *registry.suites]) == []
    assert (
        unmentioned(
            "reference/scripted-model.md", [*Script.model_fields, *Quirks.model_fields, *ModelScript.model_fields]
        )
        == []
    )
    assert unmentioned("reference/faults.md", BUILT_IN_FAULTS) == []
    assert unmentioned("reference/run-folder.md", Summary.model_fields) == []


def test_every_option_and_command_is_documented():
    options = re.findall(r'"(--leg[\w-]*)"', (ROOT / "pytest_abgate/plugin/entry.py").read_text())
    commands = re.findall(r"^    (\w+) ", parser().format_help(), re.MULTILINE)

    assert "doctor" in commands
    assert unmentioned("reference/commands.md", [*options, *commands]) == []


def test_every_public_name_is_documented():
    assert unmentioned("reference/python.md", pytest_abgate.__all__) == []


def test_the_page_on_extending_prints_the_example_s_files_as_they_are():
    page = (ROOT / "docs" / "how-to/extend.md").read_text()
    files = list((ROOT / "examples" / "extending").glob("*.py"))

    assert files
    assert [file.name for file in files if file.read_text() not in page] == []


def test_every_link_leads_to_a_page_and_a_heading():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")):
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / name if name else page).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {name}#{anchor}"


def test_every_page_that_the_source_names_exists():
    sources = [*(ROOT / "pytest_abgate").rglob("*.py"), ROOT / "legs.toml", *(ROOT / "examples").rglob("*.toml")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text())}

    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
