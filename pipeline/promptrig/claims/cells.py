"""The runs behind each cell that a claim reads, so that a claim can be judged without its table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from promptrig.claims.rules import Claim, Key, declared
from promptrig.evaluation.intervals import ALPHA
from promptrig.specs import RunSpec


class CellSource(NamedTuple):
    # The settings that its runs have.
    settings: dict[str, Any]
    metric: str
    # Whether it is the trivial baseline on those runs' test set.
    baseline: bool = False

    def includes(self, spec: RunSpec) -> bool:
        return all(getattr(spec, key) == value for key, value in self.settings.items())


def cell_sources(claim: Claim, specs: Sequence[RunSpec]) -> dict[Key, CellSource]:
    """`specs` are the planned runs of the claim's table."""
    # Only the rules for Figure 3 range over a table's rows.
    lengths = list(map(str, sorted({spec.prompt_length or 0 for spec in specs})))
    contrasts = (each for group in claim.rule.alternatives(lengths) for each in group)
    shots = max((spec.shots or 0 for spec in specs), default=0)
    keys = [key for each in contrasts for key in each.weights]
    if claim.table == "spc_figure3":
        # In the table's order, since a rule may ask for the last row.
        keys.sort(key=lambda key: int(key[0]))
    return {key: _source(claim.table, key, shots) for key in keys}


class Family(NamedTuple):
    """The claims that are judged. Their intervals are corrected for all `size` declared ones."""

    claims: list[Claim]
    size: int

    def alpha(self, a: RunSpec, b: RunSpec, metric: str) -> float:
        """The difference of two rows has its claim's interval, wherever it is shown."""
        for claim in self.claims:
            cells = list(cell_sources(claim, [a, b]).values()) if claim.is_one_difference else []
            if {cell.metric for cell in cells} == {metric} and any(
                cells[0].includes(first) and cells[1].includes(second)
                for first, second in ((a, b), (b, a))
            ):
                return ALPHA / self.size
        return ALPHA


def claim_family(own: Sequence[Claim] | None, names: Sequence[str] | None) -> Family:
    """Without `names`, the papers' claims are one family, and a user's task's `own` are another."""
    known = declared().claims if own is None else own
    if names is None:
        return Family(list(known), len(known))
    return Family([claim for claim in known if claim.name in names], len(names))


def _source(table: str, key: Key, shots: int) -> CellSource:
    match table, *key[0].split("/"), *key[1].split("/"):
        case "spc_table4", source, method, target, metric:
            return CellSource(_transfer(source, target, method), metric)
        case "spc_table5", task, "always_same", size, metric:
            settings = _transfer(task, task, "spc_prompt_vocab") | {"variant": size}
            return CellSource(settings, metric, baseline=True)
        case "spc_table5", source, target, method, size, metric:
            return CellSource(_transfer(source, target, method) | {"variant": size}, metric)
        case "spc_table6", source, target, method, column, metric:
            count = {"shots": shots if column == "few_shot" else 0}
            return CellSource(_transfer(source, target, method) | count, metric)
        case "spc_figure3", length, task, metric:
            return CellSource({"task": task, "prompt_length": int(length)}, metric)
        case "spc_position", side, task, metric:
            return CellSource({"task": task, "kind": "position", "prompt_position": side}, metric)
        case "analogy_models", test_set, method, metric:
            return CellSource({"method": method}, f"{test_set}/{metric}")
        case "analogy_layers", encoder, decoder, test_set:
            layers = None if encoder == decoder == "all" else (encoder, decoder)
            settings = {"masking": "any_term", "template": "symbolic", "tuned_layers": layers}
            return CellSource(settings, f"{test_set}/accuracy")
        case "analogy_templates", template, model, test_set:
            family = "causal" if model == "gpt2" else "finetune"
            return CellSource({"template": template, "family": family}, f"{test_set}/accuracy")
        case _, method, metric:
            task = {"spc_table2": "qrecc", "spc_table3": "xsum"}.get(table, table)
            settings = {"task": task, "method": method, "kind": "main", "variant": None}
            return CellSource(settings, metric)
    raise LookupError(f"{table} has no rule for the cell {key}")


def _transfer(source: str, target: str, method: str) -> dict[str, Any]:
    return {"task": target, "source_task": None if source == target else source, "method": method}
