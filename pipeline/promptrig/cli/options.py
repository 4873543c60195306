"""The arguments and flags that several commands share."""

import inspect
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

from promptrig.errors import UserError


class EachFlagOnce(TyperCommand):
    """Of a repeated flag that takes one value, all but the last would be ignored."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for parameter, count in Counter(given).items():
            if count > 1 and not parameter.multiple:
                raise UserError(f"{parameter.opts[0]} is given {count} times, and takes one value.")
        return super().parse_args(ctx, args)


class WithSettings(EachFlagOnce):
    """A command with a flag for each run setting. `settings_in` gives their values."""

    # None is all that have a flag, with those of the project's plug-ins.
    keys: tuple[str, ...] | None = None

    @cached_property
    def _flags(self) -> list[Any]:
        from promptrig.config.params import run_settings

        def keep(ctx: Context, param: Any, value: Any) -> None:
            ctx.meta.setdefault("settings", {})[param.name] = value

        def parameter(key: str, setting: Any) -> inspect.Parameter:
            # Any other type is read from its text, by the setting itself.
            is_plain = setting.type in (int, float, bool) and not setting.traits.parse
            kind, help = setting.type if is_plain else str, setting.help.replace("`", "")
            metavar = {int: "N", float: "X", str: "TEXT"}.get(kind)
            option = Option(
                help=help, metavar=metavar, show_default=False, callback=keep, expose_value=False
            )
            annotation: Any = Annotated[kind | None, option]
            return inspect.Parameter(
                key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )

        known, taken = run_settings(self.keys), {each.name for each in self.params}
        keys = self.keys or [key for key in known if known[key].traits.flag and key not in taken]
        flags: Any = lambda: None  # noqa: E731
        flags.__signature__ = inspect.Signature([parameter(key, known[key]) for key in keys])
        (app := Typer(add_completion=False)).command("flags")(flags)
        return list(get_command(app).params)

    def get_params(self, ctx: Any) -> list[Any]:
        *own, help = super().get_params(ctx)
        return [*own, *self._flags, help]


def with_settings(*keys: str) -> type[WithSettings]:
    return type("WithSettings", (WithSettings,), {"keys": keys or None})


def settings_in(ctx: Context) -> dict[str, Any]:
    from promptrig.config.validate import checked

    given = {key: value for key, value in ctx.meta.get("settings", {}).items() if value is not None}
    return checked(given, flags=True)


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
    Option(
        metavar="NAME", help="rouge2, rougeL, rougeLsum, bleu, chrf, accuracy, f1 or a plug-in's."
    ),
]
Target = Annotated[str, Option(metavar="COL", help="The output column.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of a text file, if it is not UTF-8, UTF-16 or cp1252.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Plugins = Annotated[
    Path | None, Option(metavar="DIR", help="Run these plug-ins, which a run's method may need.")
]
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
OutFile = Annotated[
    Path | None, Option(metavar="FILE", help="A new .csv, .jsonl, .parquet or .xlsx file.")
]
