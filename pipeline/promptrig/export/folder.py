"""Writing an export: a whole model for transformers, or an adapter for PEFT."""

from os import PathLike
from pathlib import Path

import torch
from safetensors.torch import save_file

from promptrig.export import text_settings
from promptrig.export.adapters import ADAPTERS
from promptrig.export.card import card
from promptrig.export.refusals import WHOLE_MODELS, check_exportable
from promptrig.files import share_like, staged_folder, write_text
from promptrig.methods.seq2seq import Seq2Seq
from promptrig.runs.assembly import Assembly, reassemble
from promptrig.runs.destination import destination
from promptrig.runs.folder import RunFolder


def export_run(run: str | PathLike[str], out: str | PathLike[str]) -> Path:
    """Write the run to a new or empty folder, whose README.md shows how to load it."""
    opened = RunFolder.open(Path(run).expanduser())
    check_exportable(opened)
    folder = destination(Path(out))
    assembly = reassemble(opened)
    backbone = assembly.model.backbone
    backbone.generation_config = text_settings.generation_config(assembly)
    with staged_folder(folder) as draft:
        if opened.spec.family in WHOLE_MODELS:
            backbone.save_pretrained(draft)
        else:
            _save_adapter(assembly, draft)
            backbone.generation_config.save_pretrained(draft)
        text_settings.tokenizer(assembly).save_pretrained(draft)
        write_text(draft / "README.md", card(assembly))
        share_like(draft / "README.md", draft.glob("*.safetensors"))
    return folder


@torch.no_grad()
def _save_adapter(assembly: Assembly, folder: Path) -> None:
    assert isinstance(assembly.model, Seq2Seq)
    config, tensors = ADAPTERS[assembly.spec.family](assembly.model, assembly.spec)
    config.inference_mode = True
    config.base_model_name_or_path = assembly.checkpoint.name
    config.revision = None if assembly.checkpoint.is_folder else assembly.checkpoint.revision
    config.save_pretrained(str(folder))
    stored = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    save_file(stored, folder / "adapter_model.safetensors", {"format": "pt"})
