"""Whatever byte a crash cuts the journal at, the folder opens."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import strategies as st

from pytest_abgate.errors import InputError
from pytest_abgate.records import Episode, PairKey
from pytest_abgate.store import journal
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.secrets import Secrets
from tests.support.seeded import given

episodes = st.builds(
    Episode,
    arm=st.sampled_from(["baseline", "candidate"]),
    domain=st.text(),
    task=st.text(),
    trial=st.integers(0, 3),
    reward=st.none() | st.floats(-5, 5),
    cause=st.none() | st.text('a\n\r\u2028é😀"\\'),
)


@given(st.lists(episodes, max_size=4), episodes, st.data())
def test_any_prefix_of_the_journal_opens_and_takes_more(rows, another, data):
    whole = "".join(f"{row.model_dump_json()}\n" for row in rows).encode()
    prefix = whole[: data.draw(st.integers(0, len(whole)))]
    kept = rows[: prefix.count(b"\n")]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "episodes.jsonl"
        path.write_bytes(prefix)
        assert journal.read(path, Episode) == kept
        journal.mend(path)
        journal.append(path, another.model_dump_json())
        assert journal.read(path, Episode) == [*kept, another]


def test_damage_before_the_last_line_is_named_and_not_skipped(tmp_path):
    line = Episode(arm="baseline", domain="retail", task="0", trial=0).model_dump_json()
    (tmp_path / "episodes.jsonl").write_text(f"{line}\n{line[:20]}\n{line}\n")

    with pytest.raises(InputError, match="line 2 is damaged"):
        RunFolder(tmp_path).episodes()


@given(episodes)
def test_an_episodes_files_stay_in_the_folder(episode):
    folder = RunFolder(Path("/run"))

    assert folder.wire_path(episode).resolve().parents[2] == Path("/run/wire")


@given(st.text(), st.text())
def test_different_tasks_have_different_names(first, second):
    assert (PairKey("d", first, 0).name == PairKey("d", second, 0).name) == (first == second)


def test_a_folder_of_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 99}')

    with pytest.raises(InputError, match="Upgrade pytest-abgate"):
        RunFolder(tmp_path).manifest()


def test_a_key_is_masked_however_json_escapes_it_but_a_placeholder_is_not():
    secrets = Secrets.among(
        [{"MY_API_KEY": 'se/cr"et-123', "OTHER_API_KEY": "EMPTY", "SORT_KEY": "order_id", "MINE": "sk-1234"}], ["MINE"]
    )

    assert (
        secrets.redact(r'se/cr"et-123 se/cr\"et-123 se\/cr\"et-123 sk-1234 EMPTY order_id')
        == "[redacted] " * 4 + "EMPTY order_id"
    )
