"""The stage in which a task's finished runs predict its further test sets. Nothing trains."""

import gc
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from promptrig.console import say
from promptrig.data import user
from promptrig.data.prepared import Output, Row, input_of, prediction_row
from promptrig.data.subsets import every_split
from promptrig.extensions import WithoutBackbone
from promptrig.files import read_json, staged_folder, value_hash, write_json, write_jsonl
from promptrig.fingerprint import fingerprint
from promptrig.runs.folder import RunFolder
from promptrig.schema import PredictArgs, Stage
from promptrig.scoring import more_test_file
from promptrig.stages.data import unchanged
from promptrig.stages.dvc_cache import earlier_outputs

# For each file of predictions, the hash of all that it depends on.
INDEX = "index.json"


def predict(stage: Stage, args: PredictArgs) -> None:
    with unchanged(
        stage, [file for spec in args.tests.values() for file in user.local_files(spec)]
    ):
        splits = every_split(args.data, args.tests) if args.tests else {}
    cached = earlier_outputs(args.out)
    hashes = {name: value_hash(splits[name]) for name in args.tests}
    listed = read_json(index) if (index := cached.get(args.out / INDEX)) and index.exists() else {}
    earlier, made = {key: cached[args.out / name] for name, key in listed.items()}, {}
    code = fingerprint(["promptrig.stages.predict._answerer"]) if args.jobs else ""
    with staged_folder(args.out) as draft:
        for job in args.jobs:
            run = RunFolder.open(job.out)
            answer = _answerer(run, splits)
            for name in args.tests:
                file = more_test_file(draft, name, run.spec)
                key = value_hash([run.key, hashes[name], code])
                if key in earlier and earlier[key].exists():
                    file.parent.mkdir(exist_ok=True)
                    shutil.copyfile(earlier[key], file)
                elif outputs := answer(name):
                    say(f"{run.spec.name}: predicted {name}.")
                    write_jsonl(file, _rows(splits[name], outputs))
                else:
                    continue
                made[file.relative_to(draft).as_posix()] = key
            # A model's modules refer to each other, and the next one needs their memory.
            del answer
            gc.collect()
        write_json(draft / INDEX, made)


def _answerer(run: RunFolder, splits: dict[str, list[Row]]) -> Callable[[str], list[Output] | None]:
    @cache
    def predictor() -> Any:
        from promptrig.runs.trained import Predictor  # A stage with nothing to do needs no torch.

        return Predictor(run)

    def answer(name: str) -> list[Output] | None:
        if isinstance(method := run.spec.tuning, WithoutBackbone):
            return method.answers(run.spec.task, splits, name, run.path)
        if run.record.error:
            return [Output("")] * len(splits[name])
        return list(predictor().answer(list(map(input_of, splits[name])), run.spec))

    return answer


def _rows(rows: list[Row], outputs: list[Output]) -> Iterator[Row]:
    for row, output in zip(rows, outputs, strict=True):
        yield prediction_row(row, output) | {"baseline": row["baseline"]}
