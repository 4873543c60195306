"""From a file to its bytes, its text and its lines."""

import gzip
import io
import json
import re
import zlib
from pathlib import Path

from promptrig.console import say
from promptrig.data.tabular import limits
from promptrig.errors import UserError

GZIP_MARK = b"\x1f\x8b"
SAVE_AS_UTF8 = "Save it as UTF-8."
# Windows-1252 has few accented letters in a row; other scripts' encodings have whole words.
NOT_WESTERN = re.compile(rb"[\xc0-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{6}")
UTF8_CHARACTER = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}|\xf0\x9f[\x80-\xbf]{2}")


def read_lines(path: Path) -> list[str]:
    """The lines of a text file, empty ones too, without their ends."""
    return _split(decode(read_bytes(path), str(path)))


def decode_lines(content: bytes, name: str) -> list[str]:
    """As `read_lines`, for bytes at hand. Messages call them `name`."""
    return _split(decode(_unpacked(content, name), name))


def read_bytes(path: Path) -> bytes:
    try:
        limits.check_bytes(path.stat().st_size, str(path))
        return _unpacked(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def decode(content: bytes, name: str) -> str:
    """The text, with every line end as a line feed.

    The encoding is settled by rule: statistical detectors misread short files, even valid UTF-8.
    """
    encoding = json.detect_encoding(content)  # A byte-order mark, or the zero bytes of UTF-16.
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        text = _as_windows_1252(content, name, encoding, error)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{name}, line {line} holds a zero byte, so it is not text. {SAVE_AS_UTF8}")
    return text.lstrip("\ufeff")


def _as_windows_1252(content: bytes, name: str, encoding: str, error: UnicodeDecodeError) -> str:
    before = error.object[: error.start].decode(error.encoding, "replace")
    line = len(re.findall(r"\r\n?|\n", before)) + 1
    cut_in_character = error.end == len(content) and error.end - error.start > 1
    if (
        encoding != "utf-8"
        or cut_in_character
        or b"\0" in content
        or UTF8_CHARACTER.search(content)
        or NOT_WESTERN.search(content)
    ):
        raise UserError(
            f"{name}, line {line} is not valid {error.encoding.upper()}: the file is cut short, "
            f"is not text, or has a mixed or unusual encoding. {SAVE_AS_UTF8}"
        ) from error
    text = content.decode("cp1252")
    example = text[max(0, error.start - 15) : error.start + 15]
    say(
        f"{name} is not UTF-8 and is read as Windows-1252, so line {line} has {example!r}. "
        "If that is wrong, save it as UTF-8."
    )
    return text


def _unpacked(content: bytes, name: str) -> bytes:
    if content.startswith(GZIP_MARK):
        try:
            with gzip.open(io.BytesIO(content)) as stream:
                content = stream.read(limits.MOST_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{name} is a cut or corrupt gzip file. Copy it again.") from error
    limits.check_bytes(len(content), name)
    return content


def _split(text: str) -> list[str]:
    # str.splitlines would also split at form feeds and Unicode's separators, which are text here.
    return text.removesuffix("\n").split("\n") if text else []
