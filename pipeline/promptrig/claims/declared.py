"""The claims in claims.yaml, and those about a user's own task."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

from promptrig.claims.rules import Greater, Rule
from promptrig.config.data_specs import Spec


class Claim(Spec):
    name: str
    says: str
    where: str
    table: str
    rule: Rule
    # What a reader should know of the paper's own evidence, or of our reading of it.
    remark: str = ""


class PaperSetup(Spec):
    tasks: tuple[str, ...]
    backbones: tuple[str, ...]
    data: str
    # None where the paper does not say.
    train_rows: int | None = None


class Declared(Spec):
    claims: tuple[Claim, ...]
    setups: tuple[PaperSetup, ...]


@cache
def declared() -> Declared:
    return Declared.model_validate(YAML(typ="safe").load(Path(__file__).with_name("claims.yaml")))


def spc_helps(task: str, metric: str, twins: Sequence[tuple[str, str, str]]) -> list[Claim]:
    """One claim for each of `twins`: an SPC method, the same without SPC, and how that is named."""
    return [
        Claim(
            name=f"{task}_{with_spc}_helps",
            says=f"SPC improves {shown} on {task}.",
            where="Your own task",
            table=task,
            rule=Greater(more=(with_spc, metric), less=(without, metric)),
        )
        for with_spc, without, shown in twins
    ]
