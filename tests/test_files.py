"""Turning a user's file into text."""

import json

import pytest

from pytest_abgate import InputError
from pytest_abgate.files import read_objects, read_text


def rows(*texts):
    return "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_each_encoding_gives_the_same_text(tmp_path, encoding):
    text = rows("café", "“groß” – 5 €", '<?xml version="1.0" encoding="koi8-r"?>')
    (tmp_path / "file").write_bytes(text.encode(encoding))

    assert read_text(tmp_path / "file") == text


def test_an_empty_file_is_empty(tmp_path):
    (tmp_path / "file").touch()

    assert read_text(tmp_path / "file") == ""


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("stray", [b"\xe9", b"\xff", b"\x81"])
@pytest.mark.parametrize("text", ["日本語", "café"])
def test_one_stray_byte_in_utf_8_is_refused_with_its_line(tmp_path, text, stray, mark):
    (tmp_path / "file").write_bytes(mark + rows(text, "plain", "a ? b").encode().replace(b"?", stray))

    with pytest.raises(InputError, match="line 3 holds a byte that is not UTF-8"):
        read_objects(tmp_path / "file")


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "café"), ("cp1251", "Привет"), ("shift_jis", "日本語")])
def test_a_legacy_encoding_is_refused_and_never_garbled(tmp_path, encoding, text):
    (tmp_path / "file").write_bytes(rows("plain", text).encode(encoding))

    with pytest.raises(InputError, match=r"line 2 holds a byte that is not UTF-8\. Save the file as UTF-8"):
        read_text(tmp_path / "file")
