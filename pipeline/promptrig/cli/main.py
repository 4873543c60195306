"""The entry point. Each command imports what is heavy only when it runs, so help comes at once."""

import io
import sys
from typing import TYPE_CHECKING, Annotated

import promptrig
from promptrig.console import say
from promptrig.environment import turn_telemetry_off
from promptrig.errors import Stopped, UserError
from promptrig.stopping import interrupts_as_stops

if TYPE_CHECKING:
    from typer import Typer

USER_ERROR = 2


def build_app() -> "Typer":
    # Imported here, where Ctrl-C is already handled.
    import typer

    from promptrig.cli import analogy, project
    from promptrig.cli.options import EachFlagOnce, with_settings
    from promptrig.cli.own_data import init, inspect, train
    from promptrig.cli.project import check, clean, run
    from promptrig.cli.trained import evaluate, export, predict

    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, help="Print the version.")
        ] = False,
    ) -> None:
        """Compare prompt-learning methods, on two papers' tasks or on your own data."""

    languages = ("source_language", "target_language")
    lengths = ("max_source_length", "max_target_length")
    app.command(cls=with_settings(*languages))(init)
    app.command(cls=with_settings(*lengths, "chat_template", *languages))(inspect)
    app.command(cls=with_settings())(train)
    app.command(cls=with_settings("num_beams"))(evaluate)
    app.command(cls=with_settings("num_beams", "max_new_tokens"))(predict)
    for in_project in (
        export,
        run,
        project.rows,
        project.compare,
        project.pick,
        project.ui,
        project.mirror,
        check,
        clean,
        project.upgrade,
    ):
        app.command(cls=EachFlagOnce)(in_project)
    app.command(hidden=True)(project.stage)
    app.add_typer(analogy.app, name="analogy")
    return app


def main(arguments: list[str] | None = None) -> None:
    turn_telemetry_off()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results are UTF-8 in every locale, like the files that they come from.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with interrupts_as_stops():
            build_app()(arguments, prog_name="promptrig")
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        raise SystemExit(USER_ERROR) from None
    except Stopped as stop:
        say(str(stop))
        raise SystemExit(stop.status) from None


def _show_version(wanted: bool) -> None:
    if wanted:
        print(promptrig.__version__)
        raise SystemExit(0)
