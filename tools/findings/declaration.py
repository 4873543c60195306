"""study.yaml: the claims, and all that must be fixed before any test score is seen."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from promptrig.claims.rules import Claim
from promptrig.config.params import Positive, PositiveNumber
from promptrig.config.validate import describe
from promptrig.errors import UserError, suggestion
from promptrig.files import value_hash
from promptrig.settings import Spec
from promptrig.studies import paper_claims

DECLARATION = "study.yaml"


class Experiment(Spec):
    """How one claim is tested."""

    name: str
    # They are numbered from 0.
    seeds: Annotated[Positive, Field(ge=2)]
    margin: PositiveNumber
    threads: Positive
    # As in params.yaml.
    params: dict[str, Any]
    # For a claim about transfer, the only domains to pair.
    domains: tuple[str, ...] = ()
    # Whether an effect of SPC is followed by runs with the SPC term's inputs shuffled.
    shuffled_control: bool = False

    @property
    def claim(self) -> Claim:
        claims = {claim.name: claim for claim in paper_claims()}
        if self.name not in claims:
            raise UserError(f"There is no claim {self.name}. {suggestion(self.name, claims)}")
        claim = claims[self.name]
        rule = claim.rule.model_copy(update={"transfers": self.domains or claim.rule.transfers})
        return claim.model_copy(update={"rule": rule})

    @property
    def settings_hash(self) -> str:
        """Without the number of seeds, which a pilot may still change after the searches."""
        return value_hash([self.threads, self.params])


class Declaration(Spec):
    claims: Annotated[list[Experiment], Field(min_length=1)]

    @classmethod
    def open(cls, folder: Path) -> Self:
        path = folder / DECLARATION
        try:
            return cls.model_validate(YAML(typ="safe").load(path.read_bytes()))
        except (OSError, YAMLError) as error:
            raise UserError(f"Cannot read {path}: {error}") from None
        except ValidationError as error:
            raise UserError(f"{path}: {describe(error.errors()[0])}") from None

    def hash_of(self, experiment: Experiment) -> str:
        """Of all that its verdict depends on. The list of claims sets the correction."""
        return value_hash([experiment.model_dump(mode="json"), [c.name for c in self.claims]])
