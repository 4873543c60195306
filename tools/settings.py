"""Write the docs' table of run settings from their declarations: python -m tools.settings."""

from pathlib import Path

from promptrig.config.params import run_settings
from tools.record import PART

PAGE = Path(__file__).parents[1] / "docs/settings.md"


def table() -> str:
    lines = ["| Key | Meaning | |", "| --- | --- | --- |"]
    for key, each in sorted(run_settings(()).items()):
        marks = {"top level": each.traits.top_level, "searchable": each.is_searchable}
        lines.append(f"| `{key}` | {each.help} | {', '.join(k for k in marks if marks[k])} |")
    return "\n".join(lines)


if __name__ == "__main__":
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(PART.sub(lambda m: f"{m[1]}\n{table()}\n\n{m[3]}", page), encoding="utf-8")
