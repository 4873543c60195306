"""`promptrig run CLAIM`: the stages that a claim rests on, and its verdict once they have run."""

from dataclasses import dataclass
from pathlib import Path

from promptrig.claims.cells import CellSource, cell_sources, claim_family
from promptrig.claims.rules import Claim, Key
from promptrig.claims.verdicts import Verdict, decide
from promptrig.config.params import Params
from promptrig.errors import UserError
from promptrig.plan.build import all_claims
from promptrig.report.inputs import Inputs
from promptrig.report.table import published
from promptrig.runs.folder import RunFolder
from promptrig.schema import Job, TableArgs, TrainArgs, read_stage


@dataclass(frozen=True)
class ClaimTarget:
    claim: Claim
    # The number of claims that its interval is corrected for.
    family_size: int
    table: TableArgs
    cells: dict[Key, CellSource]
    # Each with the name of its stage.
    jobs: list[tuple[str, Job]]

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(stage for stage, _ in self.jobs))

    def verdict(self) -> Verdict:
        """The same as its table gives."""
        jobs = [job for _, job in self.jobs]
        sources = {job.init_from for job in jobs if job.init_from}
        inputs = Inputs(
            target=self.table.target,
            profile=self.table.profile,
            runs=[RunFolder.open(job.out, weights=False) for job in jobs],
            prepared=[job.data for job in jobs],
            sources=[RunFolder.open(source, weights=False) for source in sources],
        )
        measured = {}
        for key, source in self.cells.items():
            score = inputs.baseline if source.baseline else inputs.score
            if found := score(inputs.where(**source.settings), source.metric).measured:
                measured[key] = found
        paper = {key: float(text) for key, text in published(self.table.target).items()}
        table = self.table
        return decide(self.claim, self.family_size, measured, paper, table.overrides, table.margin)


def known_claims(params: Params) -> dict[str, Claim]:
    return {claim.name: claim for claim in all_claims(params, papers=params.profile != "own")}


def claim_target(name: str, params: Params) -> ClaimTarget:
    """It reads the plan, which must be up to date."""
    claims = known_claims(params)
    claim = claims[name]
    if params.claims is not None and name not in params.claims:
        raise UserError(f"This study does not declare {name}. Add it to `claims` in params.yaml.")
    is_own = claim.table in params.own_tasks
    own = [each for each in claims.values() if each.table == claim.table] if is_own else None
    plan = sorted(Path("results", params.profile, "plan").glob("*.json"))
    stages = {path.stem: read_stage(path).args for path in plan}
    table = stages[f"own_table@{claim.table}" if is_own else claim.table]
    assert isinstance(table, TableArgs)
    planned = {
        job.out: (stage, job)
        for stage, args in stages.items()
        if isinstance(args, TrainArgs)
        for job in args.jobs
    }
    jobs = [planned[out] for out in table.runs]
    cells = cell_sources(claim, [job.spec for _, job in jobs])
    if absent := [
        row for (row, _), c in cells.items() if not any(c.includes(j.spec) for _, j in jobs)
    ]:
        raise UserError(
            f"{name} needs {absent[0]}, which params.yaml does not list among its methods."
        )
    needed = [pair for pair in jobs if any(cell.includes(pair[1].spec) for cell in cells.values())]
    return ClaimTarget(claim, claim_family(own, params.claims).size, table, cells, needed)
