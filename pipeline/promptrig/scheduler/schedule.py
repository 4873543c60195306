"""From the stages' estimated seconds: how long they take together, and the order of the tables.

Stages come in dependency order. One without an estimate takes no time.
"""

from collections.abc import Mapping, Sequence

from promptrig.console import say
from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.resources import SlotGroup
from promptrig.scheduler.stale import forecast, is_table
from promptrig.scheduler.timing import Estimate

Seconds = Mapping[str, float]


def scheduled(
    nodes: list[Node],
    estimates: dict[str, Estimate],
    slots: SlotGroup,
    cheapest_first: bool,
) -> list[Node]:
    """Print the hours that are left, and return the stages with the most urgent first."""
    stale = [each.node for each in forecast(nodes) if not each.cached]
    times = {node.name: estimates[node.name].seconds for node in stale if node.name in estimates}
    if not times or None in times.values():
        return nodes
    seconds, at_once = {name: each or 0 for name, each in times.items()}, len(slots.slots)
    tables = tables_in_turn(stale, seconds, at_once, cheapest_first)
    unit = {"gpu": "GPU", "slurm": "job", "cpu": "stage"}[slots.kind] + ("s" if at_once > 1 else "")
    say(
        f"What is left takes about {hours_taken(stale, seconds, at_once):,.2f} hours, with "
        f"{at_once} {unit} at work, if no run stops early or shares a GPU."
    )
    for table, hours in tables.items():
        say(f"{hours:>10,.2f} hours until {table.name}")
    return [*tables, *nodes] if cheapest_first else nodes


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
