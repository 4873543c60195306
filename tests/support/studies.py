"""Run folders with chosen predictions, as if they had been trained."""

from promptrig.config.params import Params
from promptrig.data.prepared import read_manifest, write_prepared
from promptrig.files import value_hash, write_json, write_jsonl
from promptrig.methods import known_methods
from promptrig.report.inputs import Inputs
from promptrig.report.page import provenance
from promptrig.report.writing import write_table
from promptrig.runs.folder import RunFolder
from promptrig.scoring import Scorer
from promptrig.specs import RunSpec
from promptrig.studies import claim_family, published

DEFAULTS = {"paper": "spc", "family": "any", "backbone": "facebook/bart-base", "task": "qrecc"}
HISTORY = [
    {"step": 0, "epoch": 0, "validation_cross_entropy": 3.0},
    {"step": 1, "epoch": 0.5, "cross_entropy": 2.5, "spc_loss": 0.75},
    {"step": 2, "epoch": 1, "cross_entropy": 2.25, "spc_loss": 0.5, "validation_cross_entropy": 2},
]


class Study:
    """Each answer is right or shares no word with its reference, so ROUGE is 100 or 0."""

    def __init__(self, folder, examples=200, group_size=1, profile="small", source="A question"):
        self.folder, self.profile, self.runs = folder, profile, []
        self.rows = [
            {"id": str(n), "source": f"{source} {n}", "target": f"answer number {n}"}
            | {"baseline": f"answer number {n}" if n % 4 == 0 else "", "group": n // group_size}
            for n in range(examples)
        ]
        details = {"description": "Made up", "read": 2 * examples, "dropped": {}, "inputs": {}}
        write_prepared(folder / "data", {"train": self.rows, "test": self.rows}, **details)

    def add(self, method, right, wrong="no", **settings):
        """`right` are the numbers of the examples that it gets right."""
        trained = {"epochs": 0} if settings.get("family") == "untuned" else {}
        spec = RunSpec(**DEFAULTS | trained | settings, method=method, profile=self.profile)
        path, right = self.folder / "runs" / spec.name, set(right)
        write_jsonl(
            path / "predictions.jsonl",
            (
                row
                | {"reference": row["target"], "prediction": row["target"] if n in right else wrong}
                for n, row in enumerate(self.rows)
            ),
        )
        write_jsonl(path / "history.jsonl", HISTORY)
        origin = {"model": spec.backbone, "model_revision": "abc123", "code_hash": "def456"}
        origin |= {"data_hash": value_hash(read_manifest(self.folder / "data")["splits"])}
        origin |= {"init_from": None, "started": 0, "finished": 90, "versions": {"torch": "2.0"}}
        origin |= {"device": "Abacus", "precision": "fp32", "threads": 1, "peak_memory_mb": 500}
        rows = {"train": 1600, "test": len(self.rows)}
        data = {"description": "Made up", "notes": [], "rows": rows, "truncated": {}}
        record = {"format": 1, "key": spec.name, "config": spec.model_dump(), "metrics": {}}
        record["validation"] = {spec.metric: 50}
        record |= {"provenance": origin, "data": data, "training": {"steps": 2, "seconds": 60}}
        record |= {"parameters": {"trainable": 1000}, "prediction": {"examples": 9, "seconds": 3}}
        write_json(path / "run.json", record)
        self.runs.append(RunFolder.open(path))
        return self

    def inputs(self, target):
        is_own = self.runs[0].spec.paper == "own"
        task = {
            "file": "made_up.csv",
            "source": "a",
            "target": "b",
            "metric": self.runs[0].spec.metric,
        }
        methods = list(dict.fromkeys(run.spec.method for run in self.runs))
        methods = [each for each in methods if each in known_methods()]
        params = Params(own_tasks={target: task}, own_methods=methods) if is_own else Params()
        return Inputs(
            *(target, self.profile, self.runs),
            data=self.folder / "data" if is_own else None,
            scorer=Scorer([self.folder / "data"]),
            family=claim_family(params, target),
            published=None if is_own else published(target),
        )

    def write(self, target, builder, params=None):
        inputs = self.inputs(target)
        origin = provenance(inputs, target, "fingerprint", params or {"profile": self.profile})
        write_table(builder(inputs), inputs, origin, self.folder)
        return self.folder
