"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

TableFile = Annotated[
    Path,
    Argument(metavar="FILE", help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not."),
]
Source = Annotated[
    list[str] | None, Option(metavar="COL", help="The input column. Repeat it to join several.")
]
TemplateText = Annotated[
    str | None,
    Option(metavar="TEXT", help="The input, with columns in braces: 'Rewrite: {question}'."),
]
ScoreLabels = Annotated[
    bool, Option("--score-labels", help="Answer with the likeliest of the training labels.")
]
Model = Annotated[
    str | None, Option(metavar="NAME", help="A language model: a hub name or a folder.")
]
Metric = Annotated[
    str | None, Option(metavar="NAME", help="rouge2, rougeL, bleu, chrf, accuracy or f1.")
]
Target = Annotated[str, Option(metavar="COL", help="The output column.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of a text file, if it is not UTF-8, UTF-16 or cp1252.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Beams = Annotated[int | None, Option(metavar="N", help="Beams in search; 1 is greedy.")]
Group = Annotated[str | None, Option(metavar="COL", help="Rows with one value belong together.")]
IdColumn = Annotated[
    str | None, Option("--id", metavar="COL", help="Names each prediction. Default: `id`, if any.")
]
SeveralReferences = Annotated[
    bool | None, Option(help="Score an input once, against all its targets.", show_default=False)
]
