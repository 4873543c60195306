"""What a verdict rests on, and where that is not what the paper had."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from promptrig.claims.declared import PaperSetup, declared
from promptrig.runs.folder import RunFolder

# Validation data held out of a whole training set does not make it another set.
NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Basis:
    backbone: str = ""
    size: str = ""
    data: str = ""
    # The differences in a few words, and in full.
    unlike_in: str = ""
    unlike_paper: str = ""


def basis(runs: Sequence[RunFolder], overrides: Sequence[str]) -> Basis:
    differences = _differences(runs, overrides)
    return Basis(
        backbone=", ".join(_distinct(run.spec.backbone for run in runs)),
        size=_size(runs),
        data=", ".join(_distinct(run.record["data"]["description"] for run in runs)),
        unlike_in=f"Not the paper's {' or '.join(differences)}." * bool(differences),
        unlike_paper=" ".join(differences.values()),
    )


def span(counts: Collection[int]) -> str:
    return f"{min(counts):,}" if len(set(counts)) == 1 else f"{min(counts):,} to {max(counts):,}"


def _size(runs: Sequence[RunFolder]) -> str:
    # The claims about analogies are all about sentences.
    test_set = "sa" if runs[0].spec.paper == "analogy" else "test"
    counts = {
        "training": [run.record["data"]["rows"]["train"] for run in runs if run.spec.shots is None],
        "transfer": [run.spec.shots for run in runs if run.spec.shots is not None],
        "test": [run.record["data"]["rows"][test_set] for run in runs],
    }
    return ", ".join(f"{span(each)} {name}" for name, each in counts.items() if each) + " examples"


def _differences(runs: Sequence[RunFolder], overrides: Sequence[str]) -> dict[str, str]:
    setups = {task: setup for setup in declared().setups for task in setup.tasks}
    pairs = [(run, setups[run.spec.task]) for run in runs if run.spec.paper != "own"]
    others = [setup for run, setup in pairs if run.spec.backbone not in setup.backbones]
    backbones = " and ".join(_distinct(name for setup in others for name in setup.backbones))
    whole = " and ".join(_distinct(setup.data for run, setup in pairs if _has_less(run, setup)))
    notes = _distinct(note for run, _ in pairs for note in run.record["data"]["notes"])
    texts = {
        "backbone": backbones and f"The paper has {backbones}.",
        "data": " ".join([f"The paper has {whole}, and we have less."] * bool(whole) + notes),
        "settings": f"Overrides: {', '.join(overrides)}." * bool(overrides and pairs),
    }
    return {name: text for name, text in texts.items() if text}


def _has_less(run: RunFolder, setup: PaperSetup) -> bool:
    if run.spec.profile != "paper":
        return True
    if setup.train_rows is None or run.spec.kind == "transfer":
        return False
    expected = NEARLY_ALL * run.spec.train_share * setup.train_rows
    return bool(run.record["data"]["rows"]["train"] < expected)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
