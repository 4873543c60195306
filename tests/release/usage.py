"""What a user of a release does, through the names that it documents and no others.

tools/release_fixtures.py runs this with the release's code and stores the answers. The tests run it
with the current code. If a call here has to change, users' programs have broken too.
"""

import io
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

HERE = Path(__file__).parent
BART, T5, GPT2 = "tiny/bart", "tiny/t5", "tiny/gpt2"
TRAIN_FLAGS = (
    *("--source", "text", "--target", "reversed", "--precision", "fp32"),
    *("--max-source-length", "16", "--max-target-length", "10"),
)
# The example of a method in the release's docs.
NORMS = '''\
"""Tune the normalisation layers, and nothing else."""

from promptrig.config.run_specs import ModelSpec
from promptrig.methods.base import Method
from promptrig.network.stacks import Network


def build(network: Network, spec: ModelSpec) -> Method:
    for name, weight in network.model.named_parameters():
        if "norm" in name:
            weight.requires_grad_(True)
    return Method()
'''


# The same after the changelog's upgrade step.
NORMS_PLUGIN = """\
import promptrig


@promptrig.method("norms")
class Norms(promptrig.Method):
    def build(self, network):
        for name, weight in network.model.named_parameters():
            if "norm" in name:
                weight.requires_grad_(True)
"""


def package():
    import promptrig

    return Path(promptrig.__file__).parent


def command(*arguments):
    """The standard output of `python -m promptrig`. It runs in this process, to import once."""
    output = io.StringIO()
    with patch.object(sys, "argv", ["promptrig", *map(str, arguments)]), redirect_stdout(output):
        try:
            runpy.run_module("promptrig", run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, f"{arguments} exited with {stop.code}"
    return output.getvalue()


def shell(folder, line, pipeline=None):
    """The standard output of a command line, with the package in `pipeline` or the one in use."""
    environment = {key: value for key, value in os.environ.items() if key != "DVC_ROOT"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment["PYTHONPATH"] = str(pipeline or package().parent)
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    done = subprocess.run(
        ["bash", "-ec", line], cwd=folder, env=environment, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package_with_norms(folder):
    """Copy the package into `folder`, and add a method in the documented way."""
    shutil.copytree(package(), folder / "promptrig", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "promptrig/methods/norms.py").write_text(NORMS)
    return folder


def outputs(run_folder, texts):
    from promptrig import load_run

    run = load_run(run_folder, device="cpu")
    return {
        "as_trained": run.generate(texts),
        "short_greedy": run.generate(texts, num_beams=1, max_new_tokens=4),
    }


def analogy_answers(run_folder, questions):
    return [command("analogy", "solve", *each, "--run", run_folder).strip() for each in questions]


def symbolic_analogies(sets):
    from promptrig import mine_analogies, solve_analogy
    from promptrig.analogy.store import load_set

    mined = mine_analogies(["the city", "of the city", "a year", "of a year"])
    return {
        "mined": [" | ".join(analogy) for analogy in mined],
        "solved": solve_analogy("the city", "of the city", "my town"),
        "command": command("analogy", "solve", "I row.", "I don't row.", "We sail."),
        "stored": [" | ".join(analogy) for analogy in load_set(sets, "pa")],
    }


def steered_model(kind, texts):
    """The start of docs/api.md's example."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    from promptrig import SPCLoss, add_prefix, add_prompt

    name = T5 if kind.startswith("t5") else BART
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    width = model.config.d_model
    if kind == "bart_prompt":
        steered = add_prompt(model, length=3)
        spc = SPCLoss(width, 16, 10, decoder_prompt_length=3)
    elif kind == "t5_prompt":
        steered = add_prompt(model, length=3, position=None, start="rand")
        spc = SPCLoss(width, 16, 10, encoder_prompt_length=3)
    else:
        steered = add_prefix(model, length=3, position="encoder", start="vocab")
        spc = SPCLoss(width, max_source_length=16, max_target_length=10)
    inputs, labels = batch(tokenizer, texts)
    return tokenizer, steered, spc, inputs, labels


def batch(tokenizer, texts):
    targets = [" ".join(reversed(text.split())) for text in texts]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    labels = tokenizer(targets, padding=True, return_tensors="pt")["input_ids"]
    labels[labels == tokenizer.pad_token_id] = -100
    return inputs, labels


def train_in_own_loop(kind, texts, folder):
    """Save what is learned in `folder`, and return each step's loss."""
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    _, steered, spc, inputs, labels = steered_model(kind, texts)
    optimizer = torch.optim.AdamW([*steered.method.parameters(), *spc.parameters()], lr=1e-2)
    losses = []
    for _ in range(10):
        output = steered(**inputs, labels=labels)
        loss = output.loss + spc(*output.spc_inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    save_file(steered.method.state_dict(), folder / f"{kind}.safetensors")
    save_file(spc.state_dict(), folder / f"{kind}_spc.safetensors")
    return losses


def use_saved_weights(kind, texts, folder):
    from safetensors.torch import load_file

    tokenizer, steered, spc, inputs, labels = steered_model(kind, texts)
    steered.method.load_state_dict(load_file(folder / f"{kind}.safetensors"))
    spc.load_state_dict(load_file(folder / f"{kind}_spc.safetensors"))
    steered.eval()
    output = steered(inputs["input_ids"], inputs["attention_mask"], labels=labels)
    tokens = steered.generate(**inputs, num_beams=4, max_new_tokens=8)
    return {
        "loss": output.loss.item(),
        "spc": spc(*output.spc_inputs).item(),
        "logits_shape": list(output.logits.shape),
        "texts": tokenizer.batch_decode(tokens, skip_special_tokens=True),
    }


def spc_on_a_plain_model(texts, folder):
    from safetensors.torch import load_file
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    from promptrig import SPCLoss

    inputs, labels = batch(AutoTokenizer.from_pretrained(BART), texts)
    model = AutoModelForSeq2SeqLM.from_pretrained(BART)
    spc = SPCLoss(model.config.d_model, max_source_length=16, max_target_length=10)
    # A prefix has no positions in the SPC loss, so its heads have this shape.
    spc.load_state_dict(load_file(folder / "bart_prefix_spc.safetensors"))
    output = model(**inputs, labels=labels, output_hidden_states=True)
    term = spc(
        encoder_embeddings=output.encoder_hidden_states[0],
        decoder_embeddings=output.decoder_hidden_states[0],
        decoder_output=output.decoder_hidden_states[-1],
        source_mask=inputs["attention_mask"],
        target_mask=labels != -100,
    )
    (output.loss + term).backward()
    return term.item()


def commands():
    listed = re.findall(r"^  (\w+)  ", command("--help").partition("\nCommands:")[2], re.MULTILINE)
    return ["", *listed, "stage", "analogy mine", "analogy solve"]


def flags(name):
    options = command(*name.split(), "--help").partition("\nOptions:")[2]
    # A flag's own line is indented less than the continuation of a description.
    heads = re.findall(r"^  (-\S.*?)(?:  |$)", options, re.MULTILINE)
    return sorted({flag for head in heads for flag in re.findall(r"(?<![\w-])--?[\w-]+", head)})


def params_keys(file):
    from ruamel.yaml import YAML

    params = YAML(typ="safe").load(file)
    sections = [name for name in ("extra_seeds", "analogy", "slurm") if name in params]
    return sorted([*params, *(f"{name}.{key}" for name in sections for key in params[name])])


def edit_params(folder, **values):
    from ruamel.yaml import YAML

    params = YAML().load(folder / "params.yaml")
    params.update(values)
    YAML().dump(params, folder / "params.yaml")


def dvc_outputs(dvc_yaml, params, folder):
    """Each stage's outputs, as DVC reads the two files in the new project `folder`."""
    from dvc.repo import Repo

    folder.mkdir()
    shutil.copyfile(dvc_yaml, folder / "dvc.yaml")
    shutil.copyfile(params, folder / "params.yaml")
    with Repo.init(str(folder), no_scm=True) as repo:
        return {each.name: sorted(out.def_path for out in each.outs) for each in repo.index.stages}


def mlflow_runs(workspace):
    """By id, all that MLflow shows of each run that is not deleted."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{workspace}/mlflow.db")
    experiments = [each.experiment_id for each in client.search_experiments()]
    found = {}
    for run in client.search_runs(experiments):
        key = run.info.run_id
        points = (p for name in run.data.metrics for p in client.get_metric_history(key, name))
        found[key] = {
            "info": {"name": run.info.run_name, "status": run.info.status},
            "params": run.data.params,
            "tags": run.data.tags,
            "points": {f"{point.key}@{point.step}": point.value for point in points},
            "artifacts": {file.path: file.file_size for file in client.list_artifacts(key)},
        }
    return found


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))
