"""`promptrig analogy`: mine analogies from a file, and solve one."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from promptrig.cli.options import EachFlagOnce, Encoding
from promptrig.errors import UserError

app = typer.Typer(help="Mine and solve formal analogies.", no_args_is_help=True)


@app.command(cls=EachFlagOnce)
def mine(
    file: Annotated[
        Path, typer.Argument(help="Bracketed trees, or text with a phrase or sentence a line.")
    ],
    parser: Annotated[
        Path | None,
        typer.Option(help="Parse the text first: benepar_en3, or a benepar model's folder."),
    ] = None,
    shortest: Annotated[int, typer.Option(min=1, help="Fewest words in a tree's phrase.")] = 2,
    longest: Annotated[int, typer.Option(min=1, help="Most words in a tree's phrase.")] = 6,
    encoding: Encoding = None,
) -> None:
    """Write each analogy among the phrases of FILE once: A, B, C and D, between tabs."""
    from promptrig.analogy.mining import mine_file, write_tsv

    # A setting's path starts at the project's root, and a command's at the working directory.
    model = str(parser.resolve() if parser.exists() else parser) if parser else None
    write_tsv(mine_file(file, model, shortest, longest, encoding), sys.stdout)


@app.command(cls=EachFlagOnce)
def solve(
    a: str,
    b: str,
    c: str,
    run: Annotated[
        Path | None, typer.Option(help="An analogy run's folder. Without it, the symbolic solver.")
    ] = None,
) -> None:
    """Print the D for which A is to B as C is to D."""
    from promptrig.analogy.text import normalise

    terms = [normalise(term) for term in (a, b, c)]
    if not all(terms):
        raise UserError(f"{'ABC'[terms.index('')]} is empty. Each term needs a word.")
    print(_symbolic_answer(terms) if run is None else _model_answer(terms, run))


def _symbolic_answer(terms: list[str]) -> str:
    from promptrig.analogy import solver
    from promptrig.analogy.definition import is_analogy
    from promptrig.console import say

    answer, gave_up = solver.search(*terms)
    stopped = f"The solver stopped at its limit of {solver.MAX_STATES:,} states"
    if answer is None and gave_up:
        raise UserError(
            f"{stopped}, before it found a D. Give shorter terms, or ones that repeat fewer words."
        )
    if answer is None:
        raise UserError(
            "The solver finds no D. Each word of A must be in B or in C, in the same order and "
            "case, and leave a word over."
        )
    if terms[0] not in terms[1:] and not is_analogy((*terms, answer)):
        say("This answer has the right words, but not the distances of a formal analogy.")
    if gave_up:
        say(f"{stopped}, so there may be a better answer.")
    return answer


def _model_answer(terms: list[str], folder: Path) -> str:
    from promptrig.runs.folder import RunFolder

    run = RunFolder.open(folder)
    if run.spec.template is None:
        raise UserError(f"{folder} is a run on {run.spec.task}, not on analogies.")

    from promptrig.models.hardware import choose_hardware
    from promptrig.runs.model import load_trained
    from promptrig.tasks.analogy import prompt, spaced

    loaded = load_trained(run)
    loaded.model.put_on(choose_hardware(run.spec.precision))
    sources = spaced([prompt(run.spec, loaded.tokenizer, (*terms, ""))])
    loaded.tokenizer.sources(sources, "given")
    if loaded.tokenizer.truncated:
        limit = loaded.model.max_source_length
        raise UserError(f"A, B and C make a prompt of more than the run's {limit} tokens.")
    return loaded.generate(sources, run.spec)[0]
