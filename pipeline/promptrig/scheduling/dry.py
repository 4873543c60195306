"""`promptrig run --dry`: the stale stages, why, and what they would cost."""

from collections.abc import Sequence

from promptrig.scheduling.attempts import earlier_attempts
from promptrig.scheduling.costs import Costs, size_text
from promptrig.scheduling.forecast import forecast
from promptrig.scheduling.project import Node

MOST_REASONS = 4


def listing(nodes: Sequence[Node]) -> str:
    if not (stale := forecast(nodes)):
        return "Every stage is up to date."
    costs, started = Costs(nodes, [each.node for each in stale]), earlier_attempts()
    to_run = [each.node for each in stale if not each.cached]
    steps = {node: costs.steps(node) for node in to_run}
    disks = {node: costs.disk(node) for node in to_run}
    rows = [("Stage", "Steps", "Disk", "Why")]
    for each in stale:
        node, more = each.node, len(each.reasons) - MOST_REASONS
        why = "; ".join(each.reasons[:MOST_REASONS]) + (f"; and {more} more" if more > 0 else "")
        if each.cached:
            fate = "the cache restores it" if node.commands() else "it is recorded as it is"
            rows.append((node.name, "", "", f"{why}; {fate}"))
            continue
        count, disk = steps[node], disks[node]
        why += "; an earlier `promptrig run` has started it" if node.name in started else ""
        counted = "?" if count is None else f"{count:,}" if count else ""
        rows.append((node.name, counted, size_text(disk.kept) if disk else "?", why))
    known = [disk for disk in disks.values() if disk]
    total = f"{len(to_run)} to run, {len(stale) - len(to_run)} from the cache"
    kept = size_text(sum(disk.kept for disk in known))
    rows.append(("Total", f"{sum(filter(None, steps.values())):,}", kept, total))
    notes = []
    if largest := max((disk.checkpoints for disk in known), default=0):
        notes.append(f"Checkpoints take up to {size_text(largest)} for each stage under way.")
    if None in steps.values() or None in disks.values():
        notes.append("The totals lack each ?, which needs prepared data or a model's size.")
    return "\n".join([*_aligned(rows), *notes])


def _aligned(rows: Sequence[tuple[str, str, str, str]]) -> list[str]:
    first, second, third = (max(len(row[column]) for row in rows) for column in range(3))
    return [f"{a:<{first}}  {b:>{second}}  {c:>{third}}  {why}" for a, b, c, why in rows]
