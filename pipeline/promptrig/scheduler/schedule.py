"""From the stages' estimated seconds: how long they take together, and the order of the tables.

Stages come in dependency order. One without an estimate takes no time.
"""

from collections.abc import Mapping, Sequence

from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.stale import is_table

Seconds = Mapping[str, float]


def hours_taken(nodes: Sequence[Node], seconds: Seconds, at_once: int) -> float:
    """However many run at once, the longest chain of stages is a floor."""
    ends: dict[str, float] = {}
    for node in nodes:
        start = max((ends.get(name, 0) for name in node.needs), default=0)
        ends[node.name] = start + seconds.get(node.name, 0)
    return max([sum(seconds.get(name, 0) for name in ends) / at_once, *ends.values()]) / 3600


def tables_in_turn(
    nodes: Sequence[Node], seconds: Seconds, at_once: int, cheapest_first: bool
) -> dict[Node, float]:
    """Each table, with the hours after which it is ready.

    The cheapest is the one that adds least to the tables before it.
    """
    needed: dict[str, set[str]] = {}
    for node in nodes:
        needed[node.name] = {node.name}.union(*(needed.get(name, ()) for name in node.needs))
    left, done, ready = list(filter(is_table, nodes)), set[str](), {}

    def added(table: Node) -> float:
        return sum(seconds.get(name, 0) for name in sorted(needed[table.name] - done))

    while left:
        left.remove(table := min(left, key=added) if cheapest_first else left[0])
        done |= needed[table.name]
        ready[table] = hours_taken([each for each in nodes if each.name in done], seconds, at_once)
    return ready
