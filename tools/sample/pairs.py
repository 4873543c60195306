"""Paraphrase pairs in the layouts of GLUE's MRPC and QQP files."""

from collections.abc import Iterator
from itertools import islice

from tools.sample.grammar import Dice

SLOTS = {
    "goods": ("boats", "shoes", "clocks", "lamps", "books", "chairs"),
    "place": ("bridge", "school", "market", "library", "station"),
    "skill": ("chess", "piano", "cooking", "drawing", "French"),
}
# Two wordings of each meaning.
SENTENCES = (
    ("{name} sold {number} {goods} .", "{number} {goods} were sold by {name} ."),
    ("The {place} shut on {day} .", "On {day} the {place} closed ."),
    ("{name} quit in {month} .", "In {month} , {name} resigned ."),
    ('" We need {goods} , " {name} said .', "{name} asked for {goods} ."),
    ("{town} built a {place} .", "A {place} was built in {town} ."),
    ("Prices of {goods} rose in {month} .", "In {month} , {goods} cost more ."),
)
QUESTIONS = (
    ("How do I learn {skill} in {town}?", "How can I study {skill} in {town}?"),
    ("Where can I buy {name} {goods}?", "Who sells {name} {goods}?"),
    ("When does the {place} open on {day}?", "What time does the {place} open on {day}?"),
    ("Is {town} cold in {month}?", "Does {town} get cold in {month}?"),
    ("Why did {name} give up {skill}?", "What made {name} quit {skill}?"),
    ("How much do {number} {goods} cost?", "What is the price of {number} {goods}?"),
)
MRPC_ROWS = {"train.tsv": 128, "dev.tsv": 16, "msr_paraphrase_test.txt": 32}
# A tenth of QQP's training rows become its validation set.
QQP_ROWS = {"train.tsv": 160, "dev.tsv": 32}


def mrpc_files() -> dict[str, str]:
    header = "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
    lines = (
        f"{label}\t{2 * at + 1}\t{2 * at + 2}\t{first}\t{second}\n"
        for at, (first, second, label) in enumerate(_pairs(Dice(3), SENTENCES))
    )
    return {f"mrpc/{name}": header + "".join(islice(lines, n)) for name, n in MRPC_ROWS.items()}


def qqp_files() -> dict[str, str]:
    header = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"
    lines = (
        f"{at}\t{2 * at + 1}\t{2 * at + 2}\t{first}\t{second}\t{label}\n"
        for at, (first, second, label) in enumerate(_pairs(Dice(4), QUESTIONS))
    )
    return {f"qqp/{name}": header + "".join(islice(lines, n)) for name, n in QQP_ROWS.items()}


def _pairs(dice: Dice, meanings: tuple[tuple[str, str], ...]) -> Iterator[tuple[str, str, int]]:
    """Distinct pairs whose labels alternate, so that every file is balanced."""
    seen: set[frozenset[str]] = set()
    while True:
        label = len(seen) % 2
        meaning, another = dice.shuffled(meanings)[:2]
        words = dice.words(SLOTS)
        templates = dice.shuffled(meaning) if label else [dice.pick(meaning), dice.pick(another)]
        first, second = (_capitalised(template.format(**words)) for template in templates)
        if (pair := frozenset((first, second))) not in seen:
            seen.add(pair)
            yield first, second, label


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
