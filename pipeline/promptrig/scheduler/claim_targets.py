"""`promptrig run CLAIM`: the stages that a claim rests on, and its verdict once they have run."""

from dataclasses import dataclass
from pathlib import Path

from promptrig.claims.rules import CellSource, Claim, Key
from promptrig.claims.verdicts import Verdict, decide
from promptrig.config.params import Params
from promptrig.errors import UserError
from promptrig.methods import known_methods
from promptrig.schema import Job, TableArgs, TrainArgs, read_stage
from promptrig.stages.report import inputs_of
from promptrig.studies import all_claims, claim_family


@dataclass(frozen=True)
class ClaimTarget:
    claim: Claim
    table: TableArgs
    cells: dict[Key, CellSource]
    # Each with the name of its stage.
    jobs: list[tuple[str, Job]]

    @property
    def stages(self) -> list[str]:
        if any("/" in cell.metric for cell in self.cells.values()) and self.table.more_tests:
            return [f"more_tests@{self.table.target}"]
        return list(dict.fromkeys(stage for stage, _ in self.jobs))

    def verdict(self) -> Verdict:
        """The same as its table gives."""
        jobs, prepared = [job for _, job in self.jobs], filter(Path.exists, self.table.prepared)
        sources = sorted({job.init_from for job in jobs if job.init_from})
        is_read = self.stages[0].startswith("more_tests@")
        table = self.table if is_read else self.table.model_copy(update={"more_tests": None})
        inputs = inputs_of(table, [job.out for job in jobs], list(prepared), sources)
        measured = {}
        for key, source in self.cells.items():
            score = inputs.baseline if source.baseline else inputs.score
            runs = inputs.where(**source.settings)
            # Another system may have left a further test set out.
            if is_read and source.metric.rpartition("/")[0] not in (
                "",
                *inputs.scorer.more_tests(runs[0]),
            ):
                continue
            if found := score(runs, source.metric).measured:
                measured[key] = found
        paper = {key: float(text) for key, text in (inputs.published or {}).items()}
        return decide(
            self.claim, inputs.family.size, measured, paper, inputs.overrides, inputs.margin
        )


def known_claims(params: Params) -> list[str]:
    """Their names. The plan reports what is wrong with a user's."""
    others = params.model_copy(update={"own_claims": {}, "own_methods": _known(params)})
    return [
        *(each.name for each in all_claims(others, params.profile != "own")),
        *params.own_claims,
    ]


def _known(params: Params) -> list[str]:
    return [each for each in params.own_methods if each in known_methods(params.variants)]


def claim_target(name: str, params: Params) -> ClaimTarget:
    """It reads the plan, which must be up to date."""
    if params.claims is not None and name not in params.claims:
        raise UserError(f"This study does not declare {name}. Add it to `claims` in params.yaml.")
    plan = sorted(Path("results", params.profile, "plan").glob("*.json"))
    stages = {path.stem: read_stage(path).args for path in plan}
    tables = (args for args in stages.values() if isinstance(args, TableArgs))
    table, claim = next(
        (args, claim)
        for args in tables
        for claim in claim_family(Params.model_validate(args.declared), args.target).claims
        if (claim.name, claim.table) == (name, args.target)
    )
    planned = {
        job.out: (stage, job)
        for stage, args in stages.items()
        if isinstance(args, TrainArgs)
        for job in args.jobs
    }
    jobs = [planned[out] for out in table.runs]
    cells = claim.cell_sources([job.spec for _, job in jobs])
    if absent := [
        row for (row, _), c in cells.items() if not any(c.includes(j.spec) for _, j in jobs)
    ]:
        raise UserError(
            f"{name} needs {absent[0]}, which params.yaml does not list among its methods."
        )
    needed = [pair for pair in jobs if any(cell.includes(pair[1].spec) for cell in cells.values())]
    return ClaimTarget(claim, table, cells, needed)
