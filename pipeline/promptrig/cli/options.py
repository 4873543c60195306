"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Table = Annotated[
    Path,
    Argument(metavar="FILE", help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not."),
]
Source = Annotated[
    list[str], Option(metavar="COL", help="The input column. Repeat it to join several.")
]
Target = Annotated[str, Option(metavar="COL", help="The output column.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Beams = Annotated[int | None, Option(metavar="N", help="Beams in search; 1 is greedy.")]
