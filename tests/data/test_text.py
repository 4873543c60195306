"""From bytes to text: detected encodings, the `encoding` setting, and lines."""

import gzip

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from promptrig.data import user
from promptrig.data.prepared import SPLITS, read_split
from promptrig.data.text import decode, decode_lines, read_lines
from promptrig.errors import UserError
from promptrig.specs import OwnDataSpec
from support.commands import read_pairs

CZECH = "text,answer\nPřijdu večer,Děkuji\nŘeka teče,Ano\n"
RUSSIAN = "text,answer\n" + "Привет как дела,Всё хорошо спасибо\n" * 5
JAPANESE = "text,answer\n" + "こんにちは、お元気ですか,はい、元気です\n" * 5
WESTERN = [
    "café\n",
    "le café\n",
    "q,a\nZoë,5 €\n",
    "q,a\nÉté à Noël,déjà\n",
    "q,a\n“Grüße”,¿Qué pasó…?\n",
    "q,a\n±½ ©,§ 5°\n",
]
# Line ends and the byte-order mark are changed on purpose, and a zero byte is not text.
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")
# These look like mojibake, control codes or another encoding's signature.
ODD_PIECES = [*"Ã©â€™ÿþ\x01\x1b\x7f\x85\u0301\ufffd中😀 a,\n", "+/v8", "# coding: cp1252\n"]


@settings(max_examples=2000)
@given(
    st.text(CHARACTERS, max_size=12) | st.lists(st.sampled_from(ODD_PIECES)).map("".join),
    st.sampled_from([1, 1, 1, 300]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
@example("", 1, "utf-8-sig")
def test_valid_utf8_is_never_misread(text, repeats, encoding):
    assert decode((text * repeats).encode(encoding), "a.txt") == text * repeats


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_certain_encoding_is_read_silently(encoding, capsys):
    assert decode(JAPANESE.encode(encoding), "a.csv") == JAPANESE
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("text", WESTERN)
def test_short_texts_in_windows_1252_are_read(text):
    assert decode(text.encode("cp1252"), "a.csv") == text


@pytest.mark.parametrize(
    ("content", "excerpt"),
    [
        (CZECH.encode("cp1250"), "Pøijdu"),
        (RUSSIAN.encode("cp1251"), "Ïðèâåò"),
        ("a,b\né,d\n".encode() + b"\xe9,f\n", "Ã©"),
        ("question,rewrite\nc,€".encode()[:-1], "c,â"),
    ],
    ids=["windows-1250", "windows-1251", "mixed", "truncated"],
)
def test_a_guess_is_announced_with_an_excerpt_and_the_setting(content, excerpt, capsys):
    decode(content, "a.csv")
    notice = capsys.readouterr().err
    assert all(part in notice for part in ("a.csv", "read as windows-1252", excerpt, "--encoding"))


@pytest.mark.parametrize(
    "content",
    [
        CZECH.encode("utf-16-le"),
        b"W\0hat is it?\nWho was he then?\n",
        bytes(range(256)),
    ],
    ids=["UTF-16 without a mark", "second byte zero", "binary"],
)
def test_a_file_that_cannot_be_decoded_names_the_setting(content):
    with pytest.raises(UserError, match=r"^a\.csv.*`encoding`"):
        decode(content, "a.csv")


@pytest.mark.parametrize("text", ["Some a\n", "Some ab\n", "What is it", "Who was he?\nAnd she?\n"])
def test_lines_whose_second_byte_is_zero_are_not_taken_for_utf16(text):
    with pytest.raises(UserError, match="line 1 holds a zero byte"):
        decode_lines(f"{text[0]}\0{text[1:]}".encode(), "a.txt")


@pytest.mark.parametrize(
    ("text", "encoding"), [(CZECH, "cp1250"), (RUSSIAN, "Windows-1251"), (JAPANESE, "shift_jis")]
)
def test_the_setting_reads_any_encoding(tmp_path, capsys, text, encoding):
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    first = read_pairs(path, ["text"], "answer", encoding)[0]
    assert ",".join(first.values()) == text.split("\n")[1]
    assert read_lines(path, encoding) == text.splitlines()
    assert decode_lines(path.read_bytes(), "Standard input", encoding) == text.splitlines()
    assert capsys.readouterr().err == ""


def test_a_tasks_encoding_applies_to_all_its_files(project):
    (project / "train.csv").write_text(CZECH, encoding="cp1250")
    (project / "test.csv").write_text("text,answer\nČaj,Ne\n", encoding="cp1250")
    files = {"file": "train.csv", "test_file": "test.csv"}
    spec = OwnDataSpec(**files, source=("text",), target="answer", encoding="cp1250")
    user.prepare(spec, project / "out")
    sources = {row["source"] for split in SPLITS for row in read_split(project / "out", split)}
    assert sources == {"Přijdu večer", "Řeka teče", "Čaj"}


def test_a_wrong_encoding_is_refused():
    with pytest.raises(UserError, match=r"a\.csv is not valid utf-8 .*position 13.*`encoding`"):
        decode(CZECH.encode("cp1250"), "a.csv", "utf-8")


@pytest.mark.parametrize("name", ["cp12500", "", "base64", "undefined", "a\0"])
def test_an_unknown_encoding_is_one_message(name):
    with pytest.raises(UserError, match="not a known text encoding"):
        decode(b"", "a.csv", name)
    with pytest.raises(UserError, match="not a known text encoding"):
        user.check_source(OwnDataSpec(file="a.csv", source=("a",), target="b", encoding=name))


def test_only_line_ends_end_a_line(tmp_path):
    (tmp_path / "a.txt").write_bytes("a\r\n\nb\u2028c\fd\re".encode("utf-16"))
    assert read_lines(tmp_path / "a.txt") == ["a", "", "b\u2028c\fd", "e"]
    assert decode_lines(gzip.compress(b"a\n\n"), "standard input") == ["a", ""]
    assert decode_lines(b"", "standard input") == []
