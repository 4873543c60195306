"""Make tests/release/fixtures/<version> with the code of a released checkout.

    git worktree add ../release 1fb651a
    python tools/release_fixtures.py ../release

The fixtures stand for what users already have. Never make them anew to get a failing test to pass.
"""

import argparse
import csv
import getpass
import hashlib
import json
import os
import random
import re
import shutil
import socket
import sys
import tarfile
import tempfile
from collections import Counter
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

TESTS = Path(__file__).parents[1] / "tests"
FIXTURES, FIRST_RELEASE = TESTS / "release/fixtures", "0.1.0"
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<extra_id_0>"]
START, PAD, END = 0, 1, 2
# A prefix's network has 800 hidden units whatever the model, so the width decides the size.
WIDTH = 8
# Each run's further flags. Without a position, a prompt goes on BART's decoder or T5's encoder.
RUNS = {
    "untuned": "",
    "finetune": "--learning-rate 0.004",
    "spc_finetune": "--learning-rate 0.004",
    "lora": "--learning-rate 0.01",
    "spc_lora": "--learning-rate 0.01",
    "prompt_vocab": "--learning-rate 0.1 --prompt-length 3",
    "spc_prompt_vocab": "--learning-rate 0.1 --prompt-length 2",
    "prompt_rand": "--learning-rate 0.1 --prompt-length 2 --prompt-position both",
    "spc_prompt_rand": "--learning-rate 0.1 --prompt-length 3 --prompt-position {other_side}",
    "prefix_both_rand": "--learning-rate 0.003 --prompt-length 3",
    "spc_prefix_dec_vocab": "--learning-rate 0.003 --prompt-length 2",
}
ANALOGY_RUNS = ("any_term", "gpt2")
# What release 0.2.0 added, on the first release's models and data.
LATER_RUNS = {
    "gpt2-lora": "--target reversed --learning-rate 0.03",
    "gpt2-spc_prompt_vocab": "--target reversed --prompt-length 3",
    "gpt2-prefix_dec_vocab": "--target reversed --prompt-length 2",
    "gpt2-few_shot": "--target reversed --shots 2",
    "t5-prompt_text": "--target reversed --template to:{text} --prompt-length 2",
    "t5-lora": "--target desk --score-labels --learning-rate 0.03",
    "bart-finetune": "--target reversed --metric chrf --learning-rate 0.004",
}
STEERED = ("bart_prompt", "t5_prompt", "bart_prefix")


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the fixtures of tests/release.")
    parser.add_argument("checkout", type=Path, help="An untouched checkout of the release.")
    parser.add_argument("--out", type=Path, default=FIXTURES)
    arguments = parser.parse_args()
    checkout, out = arguments.checkout.resolve(), arguments.out.resolve()
    sys.path[:0] = [str(checkout / "pipeline"), str(TESTS)]
    with tempfile.TemporaryDirectory(prefix="release-") as scratch, chdir(scratch):
        (root := Path(scratch) / "kept").mkdir()
        # The libraries read these on import, which is why this file imports them late.
        os.environ |= {"HF_HUB_CACHE": str(root / "hub"), "HF_HUB_OFFLINE": "1"}
        os.environ |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        os.environ |= {"DVC_NO_ANALYTICS": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
        for name in ("DVC_ROOT", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
            os.environ.pop(name, None)
        usage = import_module("release.usage")
        if not usage.package().is_relative_to(checkout):
            sys.exit(f"Error: {checkout} is not a checkout of promptrig.")
        version = import_module("promptrig").__version__
        build = first_release if version == FIRST_RELEASE else later_release
        expected, out = build(usage, checkout, root), out / version
        names = released_names(usage, checkout, root)
        check_anonymous(root, checkout)
        out.mkdir(parents=True, exist_ok=True)
        write_json(out / "expected.json", expected)
        write_json(out / "names.json", names)
        with tarfile.open(out / "files.tar.xz", "w:xz") as archive:
            for path in sorted(root.iterdir()):
                if path.name != "hub" or version == FIRST_RELEASE:
                    archive.add(path, path.name, filter=without_owner)
    if version == FIRST_RELEASE:
        check_informative(expected)


def first_release(usage: Any, checkout: Path, root: Path) -> dict[str, Any]:
    """Write the files into `root`, and return what the release makes of them."""
    trees = (checkout / "pipeline/promptrig/data/sample/wmt/sample.trees").read_text()
    corpus = [" ".join(re.findall(r"([^\s()]+)\)", line)) for line in trees.splitlines()]
    counts = Counter(word for line in corpus for word in line.split() if word.islower())
    words, rng = [word for word, _ in counts.most_common(12)], random.Random(0)
    pool = [" ".join(rng.sample(words, rng.randint(2, 4))) for _ in range(5000)]
    distinct = list(dict.fromkeys(pool))
    texts, rows = distinct[:8], distinct[8:108]
    for kind in ("bart", "t5", "gpt2"):
        save_backbone(kind, corpus, words, pool, root / "hub")
    with (root / "data.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "reversed", "desk"])
        for number, text in enumerate(rows):
            writer.writerow([text, " ".join(reversed(text.split())), ("east", "west")[number % 2]])
    (root / "texts.txt").write_text("".join(f"{text}\n" for text in texts))
    shutil.copyfile(checkout / "params.yaml", root / "params.yaml")
    (weights := root / "weights").mkdir()
    for kind in STEERED:
        usage.train_in_own_loop(kind, texts, weights)
    return {
        "commit": usage.shell(checkout, "git rev-parse HEAD").strip(),
        "texts": texts,
        "runs": text_runs(usage, root, texts),
        "analogy": analogy_runs(usage, root),
        "steered": {kind: usage.use_saved_weights(kind, texts, weights) for kind in STEERED},
        "spc_on_a_plain_model": usage.spc_on_a_plain_model(texts, weights),
        "added_method": added_method(usage, root),
        "workspace": workspace(usage, root, texts),
    }


def later_release(usage: Any, checkout: Path, root: Path) -> dict[str, Any]:
    """Runs, a workspace that has searched, and one that was only made."""
    with tarfile.open(FIXTURES / FIRST_RELEASE / "files.tar.xz") as archive:
        reused = [each for each in archive if each.name.startswith(("hub", "data.csv"))]
        archive.extractall(root, reused, filter="data")
    texts = usage.read_json(FIXTURES / FIRST_RELEASE / "expected.json")["texts"]
    common = "--source text --precision fp32 --max-source-length 16 --max-target-length 10"
    for name, flags in LATER_RUNS.items():
        kind, _, method = name.partition("-")
        usage.command(
            *("train", root / "data.csv", "--model", f"tiny/{kind}", "--method", method),
            *("--out", root / "runs" / name, *common.split(), *flags.split()),
        )
    init = f"--data data.csv --source text --target reversed --model {usage.T5}"
    usage.shell(root, f"promptrig init unsearched {init}")
    usage.shell(root, f"promptrig init workspace {init} --trials 3 --seeds 2")
    settings = {"precision": "fp32", "max_source_length": 16, "max_target_length": 10}
    usage.edit_params(
        folder := root / "workspace",
        own_methods=["lora", "spc_lora"],
        learning_rate=0.01,
        epochs=2,
        overrides={"own": {"all": settings}},
    )
    usage.shell(folder, "dvc repro")
    write_json(root / "mlflow_runs.json", usage.mlflow_runs(folder))
    for name in (".git", ".dvc/tmp", ".promptrig", "../unsearched/.git"):
        shutil.rmtree(folder / name)
    runs = [*root.glob("runs/*"), *folder.glob("results/own/runs/*-[01]")]
    searches = sorted(folder.glob("results/own/searches/*/chosen.json"))
    return {
        "commit": usage.shell(checkout, "git rev-parse HEAD").strip(),
        "texts": texts,
        "runs": {
            run.relative_to(root).as_posix(): usage.outputs(run, texts) for run in sorted(runs)
        },
        "chosen": {k: v for path in searches for k, v in usage.read_json(path)["chosen"].items()},
    }


def save_backbone(
    kind: str, corpus: list[str], words: list[str], texts: list[str], cache: Path
) -> None:
    """Put a tiny model into the hub's cache, so that runs name it and not a path."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    tokenizer = train_tokenizer(kind, [*corpus, *words * 200, *[" ".join(words)] * 200])
    model = random_model(kind, len(tokenizer))
    # Once it has begun to copy, its outputs are words, depend on the input, and are far from ties.
    optimizer, rng = torch.optim.AdamW(model.parameters(), lr=0.02), random.Random(0)
    for step in range(0 if kind == "gpt2" else 900):
        inputs = tokenizer(rng.sample(texts, 32), padding=True, return_tensors="pt")
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        # Tokens stand in for a prompt, or else a real one would make the model end at once.
        # They come late, since with them it would never begin to copy.
        prompt = torch.arange(step % 4 if step >= 600 else 0).expand(32, -1)
        start = model.prepare_decoder_input_ids_from_labels(labels)
        model(
            **inputs,
            decoder_input_ids=torch.cat([prompt, start], 1),
            labels=torch.cat([torch.full_like(prompt, -100), labels], 1),
        ).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    folder, revision = cache / f"models--tiny--{kind}", hashlib.sha1(kind.encode()).hexdigest()
    model.save_pretrained(folder / "snapshots" / revision)
    tokenizer.save_pretrained(folder / "snapshots" / revision)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(revision)


def train_tokenizer(kind: str, corpus: list[str]) -> Any:
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([*corpus, *[" \u2236 \u2237"] * 200], trainer)
    backend.post_processor = processors.TemplateProcessing(
        single={"bart": "<s> $A </s>", "t5": "$A </s>", "gpt2": "$A"}[kind],
        special_tokens=[("<s>", START), ("</s>", END)],
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        pad_token="<pad>",
        eos_token="</s>",
        unk_token="<unk>",
        mask_token="<mask>",
        extra_special_tokens=["<extra_id_0>"],
    )


def random_model(kind: str, vocab_size: int) -> Any:
    import transformers

    shared = {"vocab_size": vocab_size, "pad_token_id": PAD, "eos_token_id": END}
    if kind == "gpt2":
        shape = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 160, "bos_token_id": END}
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**shared, **shape))
    if kind == "t5":
        shape = {"d_model": WIDTH, "num_heads": 2, "d_kv": 4, "d_ff": 32, "dropout_rate": 0}
        shape |= {"num_layers": 2, "num_decoder_layers": 2, "decoder_start_token_id": PAD}
        return transformers.T5ForConditionalGeneration(transformers.T5Config(**shared, **shape))
    shape = {"d_model": WIDTH, "encoder_layers": 1, "decoder_layers": 2, "dropout": 0}
    shape |= {"bos_token_id": START, "decoder_start_token_id": END, "max_position_embeddings": 160}
    for side in ("encoder", "decoder"):
        shape |= {f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    config = transformers.BartConfig(**shared, **shape, init_std=0.2)
    return transformers.BartForConditionalGeneration(config)


def text_runs(usage: Any, root: Path, texts: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind, other_side in (("bart", "encoder"), ("t5", "decoder")):
        for first_seed, (method, flags) in enumerate(RUNS.items()):
            out = root / "runs" / f"{kind}-{method}"
            earlier = [run["as_trained"] for name, run in found.items() if name.startswith(kind)]
            # A model this small may learn nothing, or to say nothing. Another seed then helps.
            for seed in range(first_seed, 200, len(RUNS)):
                usage.command(
                    *("train", root / "data.csv", *usage.TRAIN_FLAGS, "--model", f"tiny/{kind}"),
                    *("--method", method, "--out", out, "--seed", seed, "--num-beams", 2),
                    *flags.format(other_side=other_side).split(),
                )
                found[out.name] = usage.outputs(out, texts)
                if is_varied(outputs := found[out.name]["as_trained"]) and outputs not in earlier:
                    break
    return found


def analogy_runs(usage: Any, root: Path) -> dict[str, Any]:
    (study := root.parent / "study").mkdir()
    shutil.copyfile(root / "params.yaml", study / "params.yaml")
    settings = {"backbone": usage.BART, "precision": "fp32", "max_new_tokens": 8}
    settings |= {"epochs": 12, "patience": 12, "learning_rate": 0.01, "min_new_tokens": 2}
    usage.edit_params(
        study,
        keep_weights=True,
        overrides={"analogy": {"all": settings, "any_causal": {"backbone": usage.GPT2}}},
        data_overrides={"analogy": {"train_rows": 256, "test_rows": 8, "sentence_rows": 4}},
    )
    stages = ["parse", "mine", "split", *(f"train_analogy@{name}-0" for name in ANALOGY_RUNS)]
    with chdir(study), patch.dict(os.environ, PROMPTRIG_WARM_START="0"):
        usage.command("stage", "plan")
        for stage in stages:
            plan = Path(f"results/demo/plan/{stage}.json")
            usage.command("stage", usage.read_json(plan)["step"], plan)
    sets = shutil.copytree(next(study.glob("results/**/pa.npy")).parent, root / "analogy_sets")
    symbolic = usage.symbolic_analogies(sets)
    questions = [line.split(" | ")[:3] for line in symbolic["stored"]]
    answers = {}
    for name in (f"analogy-{method}-0" for method in ANALOGY_RUNS):
        run = shutil.copytree(study / "results/demo/runs" / name, root / "runs" / name)
        answers[name] = usage.analogy_answers(run, questions)
    return {"symbolic": symbolic, "questions": questions, "answers": answers}


def added_method(usage: Any, root: Path) -> list[str]:
    pipeline = usage.package_with_norms(root.parent / "extended")
    train = f"promptrig train data.csv {' '.join(usage.TRAIN_FLAGS)} --model {usage.BART}"
    usage.shell(root, f"{train} --method spc_norms --learning-rate 0.03 --out norms", pipeline)
    return usage.shell(root, "promptrig predict norms texts.txt", pipeline).splitlines()


def workspace(usage: Any, root: Path, texts: list[str]) -> dict[str, Any]:
    columns = "--source text --target reversed --domain desk"
    usage.shell(root, f"promptrig init workspace --data data.csv {columns} --model {usage.T5}")
    folder = root / "workspace"
    settings = {"precision": "fp32", "max_source_length": 16, "max_target_length": 10}
    usage.edit_params(
        folder,
        own_methods=["lora", "spc_lora"],
        shots=4,
        learning_rate=0.01,
        epochs=2,
        overrides={"own": {"all": settings | {"transfer_steps": 2}}},
    )
    usage.shell(folder, "dvc repro")
    write_json(root / "mlflow_runs.json", usage.mlflow_runs(folder))
    # These belong to one machine, and are made again when needed.
    for name in (".git", ".dvc/tmp", ".promptrig"):
        shutil.rmtree(folder / name)
    runs = sorted(file.parent for file in folder.glob("results/own/runs/*/run.json"))
    transfer = min(folder.glob("results/own/transfers/**/run.json")).parent
    kept = [*runs, *([transfer] if (transfer / "weights.safetensors").exists() else [])]
    return {run.relative_to(folder).as_posix(): usage.outputs(run, texts) for run in kept}


def released_names(usage: Any, checkout: Path, root: Path) -> dict[str, Any]:
    dvc_yaml, params = checkout / "dvc.yaml", checkout / "params.yaml"
    return {
        "python": sorted(import_module("promptrig").__all__),
        "commands": {name: usage.flags(name) for name in usage.commands()},
        "params": usage.params_keys(params),
        "workspace_params": usage.params_keys(root / "workspace/params.yaml"),
        "stages": usage.dvc_outputs(dvc_yaml, params, root.parent / "stages"),
    }


def check_anonymous(root: Path, checkout: Path) -> None:
    paths = [checkout, TESTS.parent, Path.home(), Path(sys.prefix)]
    patterns = [re.escape(f"{path}/") for path in paths]
    # A name may be an ordinary word, so it counts only as a whole value or in an address.
    for name in map(re.escape, (socket.gethostname(), getpass.getuser())):
        patterns += [f'"{name}"', rf"\b{name}@\w", rf"\w@{name}\b"]
    private = re.compile("|".join(patterns).encode())
    for file in root.rglob("*"):
        if file.is_file() and (found := private.search(file.read_bytes())):
            sys.exit(f"Error: {file.relative_to(root)} names this machine: {found[0]!r}.")


def is_varied(texts: list[str]) -> bool:
    return all(texts) and len(set(texts)) >= 3


def check_informative(expected: dict[str, Any]) -> None:
    """Outputs that are empty or all alike would stay the same with the wrong weights."""
    outputs = {name: run["as_trained"] for name, run in expected["runs"].items()}
    outputs |= expected["analogy"]["answers"] | {"spc_norms": expected["added_method"]}
    # Only runs on one backbone could be taken for each other.
    keys = {name: (name.partition("-")[0], *texts) for name, texts in outputs.items()}
    counts = Counter(keys.values())
    weak = [name for name in outputs if not is_varied(outputs[name]) or counts[keys[name]] > 1]
    if weak:
        sys.exit(f"Error: The outputs of {', '.join(weak)} are empty or too much alike.")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=1, ensure_ascii=False)
    # Each list of texts gets one line, so that two runs' outputs are easy to compare.
    text = re.sub(r'\[\n(?: *".*\n)+ *\]', lambda m: re.sub(r"\n *", " ", m[0]), text)
    path.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
