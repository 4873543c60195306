"""From a user's file to its bytes, its text and its lines."""

import gzip
import io
import re
import sys
import zlib
from pathlib import Path

from promptrig.console import say
from promptrig.errors import UserError

# A file is read into memory whole.
MAX_BYTES = 2**30
GZIP_MAGIC = b"\x1f\x8b"
ENCODING_ADVICE = "Set `encoding` (--encoding) to the file's encoding, or save it as UTF-8."


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The lines of a text file, empty ones too, without their line ends."""
    return split_lines(decode(read_bytes(path), str(path), encoding))


def decode_lines(content: bytes, name: str, encoding: str | None = None) -> list[str]:
    """Like `read_lines`, for bytes that are already in memory. Messages call them `name`."""
    return split_lines(decode(decompress(content, name), name, encoding))


def read_bytes(path: Path) -> bytes:
    """The file's content, decompressed if it is gzipped."""
    try:
        check_bytes(path.stat().st_size, str(path))
        return decompress(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_standard_input() -> bytes:
    """It stops just past the limit, since a pipe may never end."""
    content = sys.stdin.buffer.read(MAX_BYTES + 1)
    check_bytes(len(content), "Standard input")
    return content


def decode(content: bytes, name: str, encoding: str | None = None) -> str:
    """The text, without a byte-order mark and with a line feed for every line end."""
    check_encoding(encoding)
    if encoding is None:
        from bs4 import UnicodeDammit

        # It goes by a byte-order mark, and otherwise takes the first of these that fits.
        found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
        text, guess = found.unicode_markup or "", found.original_encoding or "utf-8"
        if not guess.startswith("utf-") or found.contains_replacement_characters:
            say(
                f"{name} is not UTF-8, and is read as {guess}: {_excerpt(text)!r}. "
                f"Does that look wrong? {ENCODING_ADVICE}"
            )
    else:
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            raise UserError(
                f"{name} is not valid {encoding} ({error}). {ENCODING_ADVICE}"
            ) from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{name}, line {line} holds a zero byte, so it does not look like text. "
            f"{ENCODING_ADVICE}"
        )
    return text.lstrip("\ufeff")


def check_encoding(encoding: str | None) -> None:
    if encoding is None:
        return
    try:
        # Unlike codecs.lookup, this also refuses codecs that are not for text, such as base64.
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise UserError(
            f"`encoding` is {encoding!r}, which is not a known text encoding. Use one of Python's "
            "names, such as utf-8, cp1250, latin-1 or shift_jis."
        ) from error


def _excerpt(text: str) -> str:
    """The text around the first character that is not ASCII, where a wrong guess would show."""
    found = re.search(r"[^\x00-\x7f]", text)
    at = found.start() if found else 0
    return text[max(0, at - 15) : at + 25]


def check_bytes(count: int, name: str) -> None:
    if count > MAX_BYTES:
        raise UserError(
            f"{name} holds more than {MAX_BYTES:,} bytes, uncompressed, which is the limit. "
            "Use a sample of its rows, or drop the columns that you do not need."
        )


def decompress(content: bytes, name: str) -> bytes:
    if content.startswith(GZIP_MAGIC):
        try:
            with gzip.open(io.BytesIO(content)) as stream:
                content = stream.read(MAX_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(
                f"{name} is a truncated or corrupt gzip file. Copy it again."
            ) from error
    check_bytes(len(content), name)
    return content


def split_lines(text: str) -> list[str]:
    # str.splitlines would also split at form feeds and Unicode's separators, which are text here.
    return text.removesuffix("\n").split("\n") if text else []
