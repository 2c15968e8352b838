"""Files give the same text however they were saved."""

import subprocess
import sys

import pytest

from memslope.encoding import find_encoding
from memslope.importers.files import open_input

MARK = "\ufeff"
ENCODINGS = [
    *(("", codec) for codec in ("utf-8", "utf-16-le", "utf-16-be", "cp1252")),
    *((MARK, codec) for codec in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
]
HEADER = "seconds,pod,memory (MiB)\n"


def rows(pod, count):
    return "".join(f"{10 * row},{pod},1024\n" for row in range(count))


def sizes(report):
    return {series["name"]: series["bytes"] for series in report["series"]}


def check_text_comes_back(folder, text, codec):
    (folder / "saved").write_bytes(text.encode(codec))
    with open_input(str(folder / "saved")) as opened:
        assert opened.text().read()[-40:] == text[-40:]


@pytest.mark.parametrize(("mark", "codec"), ENCODINGS)
@pytest.mark.parametrize("text", ["hunter2", "pässwort", "Grüße 20€\r\n", "eyJhbGciOiJSUzI1NiJ9.e30.x-_Y\n"])
def test_a_token_or_a_password(text, mark, codec):
    data = (mark + text).encode(codec)
    assert data.decode(find_encoding(data)) == text


@pytest.mark.parametrize("text", ["", "a", "ab", "pä", "+AGE-", "~{x~}"])
def test_very_short_utf_8_is_no_other_encoding(text):
    assert text.encode().decode(find_encoding(text.encode())) == text


@pytest.mark.parametrize(("mark", "codec"), ENCODINGS)
@pytest.mark.parametrize("end", [b"", b"\0" * 4096, b"\x1a"], ids=["whole", "zeros", "ctrl-z"])
def test_a_table(analyze, mark, codec, end):
    assert sizes(analyze((mark + HEADER + rows("café", 40)).encode(codec) + end)) == {"café": 2**30}


def test_a_block_of_zeros_is_no_utf_16():
    data = (HEADER + rows("a", 400)).encode()
    assert find_encoding(data[:3000] + bytes(1000) + data[3000:]) == "utf-8"


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16"])
def test_a_head_that_ends_in_mid_character(codec):
    text = HEADER + rows("内存", 400) + "🙂"
    data = text.encode(codec)
    assert {data.decode(find_encoding(data[:-cut])) for cut in (1, 2, 3)} == {text}


@pytest.mark.parametrize(("mark", "codec"), [(MARK, "utf-8"), (MARK, "utf-16-le"), ("", "cp1252")])
def test_bytes_that_are_no_character_cost_only_their_row(analyze, mark, codec):
    before, after = (mark + HEADER + rows("café", 40)).encode(codec), "\n400,café,1024\n".encode(codec)
    assert sizes(analyze(before + b"\x81\xd8\x81\xd8" + after)) == {"café": 2**30}


@pytest.mark.parametrize(("codec", "rows_before"), [("utf-8", 3000), ("cp1252", 2300)])
def test_the_first_accent_may_come_late(analyze, codec, rows_before):
    """In UTF-8 it comes after the 256 KiB that are examined, and in Windows-1252 shortly before their end."""
    text = HEADER + rows("a" * 100, rows_before) + rows("café", 40)
    assert set(sizes(analyze(text.encode(codec)))) == {"a" * 100, "café"}


@pytest.mark.parametrize(("codec", "name"), [("utf-8", "é"), ("utf-8", "内"), ("utf-8", "🙂"), ("cp1252", "é")])
@pytest.mark.parametrize("bytes_left", [1, 2, 3])
def test_the_first_accent_may_straddle_the_end_of_what_is_examined(tmp_path, codec, name, bytes_left):
    check_text_comes_back(tmp_path, "a" * (256 * 1024 - bytes_left) + f"{name},1024\n", codec)


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
@pytest.mark.parametrize("pod", ["é", "fé", "afé", "café"])
def test_the_only_accent_may_end_the_file(tmp_path, codec, pod):
    check_text_comes_back(tmp_path, f"seconds,MiB,pod\n0,1024,{pod}\n", codec)


def test_utf_32_may_be_cut_off_in_mid_character(analyze):
    assert sizes(analyze((HEADER + rows("café", 40) + "4").encode("utf-32")[:-1])) == {"café": 2**30}


def test_the_agent_does_not_load_the_detector_of_encodings():
    code = "import sys, memslope.cli.agent, memslope.cli.run; sys.exit('chardet' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
