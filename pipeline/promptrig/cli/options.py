"""The arguments and flags that several commands share."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from promptrig.errors import UserError


class EachFlagOnce(TyperCommand):
    """Of a repeated flag that takes one value, all but the last would be ignored."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for parameter, count in Counter(given).items():
            if count > 1 and not parameter.multiple:
                raise UserError(f"{parameter.opts[0]} is given {count} times, and takes one value.")
        return super().parse_args(ctx, args)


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
    str | None,
    Option(metavar="NAME", help="rouge2, rougeL, rougeLsum, bleu, chrf, accuracy or f1."),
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
Header = Annotated[
    bool | None,
    Option(help="Without one, a table's columns are 0, 1 and so on.", show_default=False),
]
Language = Annotated[
    str | None, Option(metavar="CODE", help="For mBART, NLLB and M2M-100, such as de_DE.")
]
ChatTemplate = Annotated[
    bool | None, Option(help="The model's own, if it has one.", show_default=False)
]
Length = Annotated[int | None, Option(metavar="N", help="In tokens. Default: what the data needs.")]
