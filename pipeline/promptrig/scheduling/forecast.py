"""Which stages would run, found without running or removing anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from promptrig.scheduling.project import Hashes, Node
from promptrig.scheduling.reasons import own_reasons


@dataclass(frozen=True)
class Stale:
    node: Node
    reasons: list[str]
    # DVC's cache has its outputs, so it costs nothing.
    cached: bool


def forecast(nodes: Sequence[Node]) -> list[Stale]:
    """It errs towards more: a stage whose inputs come out the same as before is skipped."""
    found: dict[str, Stale] = {}
    coming: Hashes = {}
    for node in nodes:
        earlier = [found[name] for name in node.needs if name in found]
        reasons = own_reasons(node) if node.is_stale() else []
        if not reasons and not earlier:
            continue
        # A folder's hash, with several stages' outputs in it, is known only once they are there.
        knowable = all(each.cached and set(each.node.outs) & set(node.deps) for each in earlier)
        outputs = node.find_cached(coming) if knowable and node.commands() else None
        coming |= outputs or {}
        if earlier and reasons != ["not built yet"]:
            more = f" and {len(earlier) - 1} more" if earlier[1:] else ""
            reasons.append(f"after {earlier[0].node.name}{more}")
        found[node.name] = Stale(node, reasons, cached=bool(outputs) or not node.commands())
    return list(found.values())
