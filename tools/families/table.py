"""The table of families in docs/families.md."""

import re
from collections import defaultdict
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/families.md"
TABLE = re.compile(r"(?<=<!-- families -->\n).*?(?=<!-- end -->)", re.DOTALL)

# By family, an outcome for each method.
Outcomes = dict[str, tuple[str, ...]]


def read_table() -> Outcomes:
    found = Outcomes()
    for line in TABLE.findall(PAGE.read_text())[0].splitlines()[2:]:
        *outcomes, _, families = line.strip("| ").split(" | ")
        found |= dict.fromkeys(families.split(", "), tuple(outcomes))
    return found


def write_table(methods: list[str], outcomes: Outcomes) -> None:
    alike = defaultdict(list)
    for family in sorted(outcomes):
        alike[outcomes[family]].append(family)
    rows = [[*methods, "Families", "`model_type`"], [*["---"] * len(methods), "--:", "---"]]
    for each in sorted(alike, key=lambda each: (-each.count("yes"), -len(alike[each]), each)):
        rows.append([*each, str(len(alike[each])), ", ".join(alike[each])])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    PAGE.write_text(TABLE.sub(lambda _: table, PAGE.read_text()))
