"""`promptrig inspect`."""

import json

from promptrig.cli.options import Source, Table, Target

# JSON may hold these as they are, but some readers would end a line at them.
LINE_BREAKS = {ord(character): json.dumps(character)[1:-1] for character in "\x85\u2028\u2029"}


def inspect(file: Table, source: Source, target: Target) -> None:
    """Print each row's source and target as read, in JSON Lines."""
    from promptrig.data.own import read_pairs

    for pair in read_pairs(file.expanduser(), source, target):
        print(json.dumps(pair, ensure_ascii=False).translate(LINE_BREAKS))
