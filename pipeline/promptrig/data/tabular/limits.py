"""How large a file may be. It is read into memory whole."""

from promptrig.errors import UserError

MOST_BYTES = 2**30
MOST_ROWS = 2_000_000
HEADER_WITHIN_ROWS = 50


def check_bytes(count: int, name: str) -> None:
    if count > MOST_BYTES:
        raise UserError(
            f"{name} holds more than {MOST_BYTES:,} bytes, unpacked, which is the limit. "
            "Use a sample of its rows, or drop the columns that you do not need."
        )


def check_rows(count: int, name: str) -> None:
    if count > MOST_ROWS:
        raise UserError(
            f"{name} has more than {MOST_ROWS:,} rows, which is the limit. Use a sample of them."
        )
