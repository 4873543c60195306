"""The studies. Each module describes one: its data, runs, tables and claims."""

from promptrig.claims.rules import Claim, Family
from promptrig.config.params import Params
from promptrig.studies import analogy, own, spc
from promptrig.studies.base import Study

PAPERS = (spc.STUDY, analogy.STUDY)
STUDIES = {study.name: study for study in (*PAPERS, own.STUDY)}


def studies_of(papers: bool) -> list[Study]:
    """A workspace has the user's own study alone."""
    return [*(PAPERS if papers else ()), own.STUDY]


def paper_claims() -> list[Claim]:
    return [claim for study in PAPERS for claim in study.paper.claims]


def all_claims(params: Params, papers: bool) -> list[Claim]:
    of_tasks = (claim for task in params.own_tasks for claim in own.claims_of(params, task))
    return [*(paper_claims() if papers else ()), *of_tasks]


def claim_family(params: Params, name: str) -> Family:
    """Of a table or a task. The papers' claims are one family, and each own task has one."""
    known = own.claims_of(params, name) if name in params.own_tasks else paper_claims()
    return Family.of(known, params.claims)


def published(target: str) -> dict[tuple[str, str], str]:
    """By row and column."""
    return next(
        (each.paper.published[target] for each in PAPERS if target in each.paper.published), {}
    )
