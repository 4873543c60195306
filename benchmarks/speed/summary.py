"""Measurements as Markdown tables."""

from collections.abc import Sequence
from statistics import fmean, median

from benchmarks.speed.cases import Case
from benchmarks.speed.measuring import Measurement

# promptrig's and the peer's, for each seed.
Repeats = Sequence[tuple[Measurement, Measurement]]

SPEED = (
    "Work",
    "Speed-up (range)",
    "Seconds: ours, peer",
    "Peak MB: ours (its cache), peer",
    "Share of peak",
)
AGREEMENT = ("Work", "Untrained", "Ours (range)", "Peer (range)", "Within the seeds' range")


def speed_row(case: Case, repeats: Repeats, peak: float) -> list[str]:
    ours, peer = zip(*repeats, strict=True)
    ratios = [theirs.seconds / own.seconds for own, theirs in repeats]
    cache = f" ({ours[0].cache_mb:,.0f})" if ours[0].cache_mb else ""
    memory = [max(each.memory_mb for each in side) for side in (ours, peer)]
    share = median(each.operations / each.seconds for each in ours) / peak
    return [
        case.title,
        f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        ", ".join(f"{median(each.seconds for each in side):.1f}" for side in (ours, peer)),
        f"{memory[0]:,}{cache}, {memory[1]:,}",
        f"{share:.0%}" if share else "not counted",
    ]


def agreement_row(case: Case, repeats: Repeats, untrained: float) -> list[str]:
    sides = [[each.loss or 0.0 for each in side] for side in zip(*repeats, strict=True)]
    gap, spread = abs(fmean(sides[0]) - fmean(sides[1])), max(max(s) - min(s) for s in sides)
    return [
        case.title,
        f"{untrained:.3f}",
        *(f"{fmean(side):.3f} ({min(side):.3f} to {max(side):.3f})" for side in sides),
        "one seed" if len(repeats) < 2 else "yes" if gap <= spread else "no",
    ]


def same_text(case: Case, repeats: Repeats) -> str:
    pairs = [
        pair
        for ours, peer in repeats
        for pair in zip(ours.outputs or (), peer.outputs or (), strict=True)
    ]
    same = sum(ours == peer for ours, peer in pairs)
    tokens = [sum(map(len, side)) for side in zip(*pairs, strict=True)]
    return (
        f"{case.title}: {same} of {len(pairs)} outputs are the same. "
        f"Ours have {tokens[0]:,} tokens, and the peer's {tokens[1]:,}."
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
