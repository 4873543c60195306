"""How much mining takes on. Each amount is counted before the memory for it is asked for."""

# A longer phrase is left out.
MOST_WORDS = 64
# Past any of these, a sample of the phrases is mined.
MOST = {
    "splits of phrases": 20_000_000,
    "steps between splits": 500_000_000,
    "candidate ratios": 30_000_000,
    "pairs of ratios": 40_000_000,
}


class TooMuch(Exception):
    def __init__(self, what: str, count: int) -> None:
        super().__init__(f"{count:,} {what}, and the limit is {MOST[what]:,}")
        self.excess = count / MOST[what]


def check(what: str, count: int) -> None:
    if count > MOST[what]:
        raise TooMuch(what, count)
