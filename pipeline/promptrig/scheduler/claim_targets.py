"""`promptrig run CLAIM`: the stages that a claim rests on, and its verdict once they have run."""

from dataclasses import dataclass
from pathlib import Path

from promptrig.claims.rules import CellSource, Claim, Key
from promptrig.claims.verdicts import Verdict, decide
from promptrig.config.params import Params
from promptrig.errors import UserError
from promptrig.schema import Job, TableArgs, TrainArgs, read_stage
from promptrig.stages.report import inputs_of
from promptrig.studies import all_claims


@dataclass(frozen=True)
class ClaimTarget:
    claim: Claim
    table: TableArgs
    cells: dict[Key, CellSource]
    # Each with the name of its stage.
    jobs: list[tuple[str, Job]]

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(stage for stage, _ in self.jobs))

    def verdict(self) -> Verdict:
        """The same as its table gives."""
        jobs, prepared = [job for _, job in self.jobs], filter(Path.exists, self.table.prepared)
        sources = sorted({job.init_from for job in jobs if job.init_from})
        inputs = inputs_of(self.table, [job.out for job in jobs], list(prepared), sources)
        measured = {}
        for key, source in self.cells.items():
            score = inputs.baseline if source.baseline else inputs.score
            if found := score(inputs.where(**source.settings), source.metric).measured:
                measured[key] = found
        paper = {key: float(text) for key, text in (inputs.published or {}).items()}
        return decide(
            self.claim, inputs.family.size, measured, paper, inputs.overrides, inputs.margin
        )


def known_claims(params: Params) -> dict[str, Claim]:
    return {claim.name: claim for claim in all_claims(params, papers=params.profile != "own")}


def claim_target(name: str, params: Params) -> ClaimTarget:
    """It reads the plan, which must be up to date."""
    claim = known_claims(params)[name]
    if params.claims is not None and name not in params.claims:
        raise UserError(f"This study does not declare {name}. Add it to `claims` in params.yaml.")
    plan = sorted(Path("results", params.profile, "plan").glob("*.json"))
    stages = {path.stem: read_stage(path).args for path in plan}
    tables = (args for args in stages.values() if isinstance(args, TableArgs))
    table = next(args for args in tables if args.target == claim.table)
    # The plan may have given a task of labels another metric.
    claim = known_claims(Params.model_validate(table.declared))[name]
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
