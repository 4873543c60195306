"""The peer's side: Seq2SeqTrainer with bf16 autocast, a fused optimiser and sorted batches."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.cases import BATCH
from benchmarks.speed.data import Pairs
from benchmarks.speed.peer_models import IGNORED, peer_model
from promptrig.models.base import Tokens
from promptrig.models.hardware import Hardware
from promptrig.specs import RunSpec


class SortedBatches(torch.utils.data.Sampler[int]):
    """The examples come sorted. The Trainer's own sampler would not group so few by length."""

    def __init__(self, examples: int, seed: int) -> None:
        self._examples, self._rng = examples, np.random.default_rng(seed)

    def __len__(self) -> int:
        return self._examples

    def __iter__(self) -> Iterator[int]:
        batches = np.arange(self._examples).reshape(-1, BATCH)
        return iter(self._rng.permutation(batches).flatten().tolist())


class SortingTrainer(transformers.Seq2SeqTrainer):
    def _get_train_sampler(self, train_dataset: Any = None) -> SortedBatches:
        return SortedBatches(len(self.train_dataset), self.args.seed)


class Peer:
    operations = 0

    def __init__(self, backbone: Any, spec: RunSpec, hardware: Hardware, attention: str) -> None:
        self._spec, self._hardware, self._config = spec, hardware, backbone.config
        backbone.set_attn_implementation(attention)
        backbone.generation_config = self._generation_config()
        if not spec.backbone_dropout:
            _remove_dropout(backbone)
        self.model: Any = peer_model(backbone, spec)

    def train(self, examples: Pairs) -> None:
        spec = self._spec
        self._config.use_cache = False
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.Seq2SeqTrainingArguments(
                folder,
                per_device_train_batch_size=BATCH,
                num_train_epochs=spec.epochs,
                learning_rate=spec.learning_rate,
                optim="adamw_torch_fused",
                bf16=self._hardware.bf16,
                use_cpu=self._hardware.device.type == "cpu",
                seed=spec.seed,
                remove_unused_columns=False,
                logging_nan_inf_filter=False,
                logging_strategy="no",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            # One device, like the other side.
            arguments._n_gpu = min(arguments.n_gpu, 1)
            rows = list(zip(examples.sources, examples.targets, strict=True))
            trainer = SortingTrainer(self.model, arguments, self._collate, rows)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()

    @torch.no_grad()
    def generate(self, examples: Pairs) -> list[list[int]]:
        # Nothing is trained here, so the weights themselves can be bf16.
        dtype = torch.bfloat16 if self._hardware.bf16 else torch.float32
        model, found = self.model.to(self._hardware.device, dtype).eval(), []
        start = 2 if self._config.model_type == "bart" else 1
        for first in range(0, len(examples), BATCH):
            inputs = self._on_device(examples, range(first, first + BATCH), labels=False)
            if not self._config.is_encoder_decoder:
                start = inputs["input_ids"].shape[1]
            found += model.generate(**inputs)[:, start:].tolist()
        end = self._config.eos_token_id
        return [tokens[: tokens.index(end) + 1] if end in tokens else tokens for tokens in found]

    @torch.no_grad()
    def validation_loss(self, examples: Pairs) -> float:
        with torch.autocast(self._hardware.device.type, torch.bfloat16, self._hardware.bf16):
            outputs = self.model.eval()(**self._on_device(examples, range(len(examples))))
        return float(outputs.get("cross_entropy", outputs["loss"]))

    def cache_bytes(self) -> int:
        return 0

    def _collate(self, rows: list[tuple[Tokens, Tokens]], labels: bool = True) -> dict[str, Tensor]:
        causal = not self._config.is_encoder_decoder
        if causal and labels:
            rows = [(np.r_[s, t], np.r_[np.full(len(s), IGNORED), t]) for s, t in rows]

        def padded(side: int, value: int) -> Tensor:
            tensors = [torch.from_numpy(row[side]).long() for row in rows]
            return pad_sequence(tensors, True, value, "left" if causal and not labels else "right")

        return {
            "input_ids": padded(0, self._config.pad_token_id or 0),
            "attention_mask": (padded(0, -1) >= 0).long(),
            **({"labels": padded(1, IGNORED)} if labels else {}),
        }

    def _on_device(self, examples: Pairs, indices: range, labels: bool = True) -> dict[str, Tensor]:
        batch = self._collate(list(zip(*examples.batch(indices), strict=True)), labels)
        return {name: tensor.to(self._hardware.device) for name, tensor in batch.items()}

    def _generation_config(self) -> Any:
        config = self._config
        return transformers.GenerationConfig(
            num_beams=self._spec.num_beams,
            max_new_tokens=self._spec.max_new_tokens,
            early_stopping=self._spec.num_beams > 1,
            decoder_start_token_id=getattr(config, "decoder_start_token_id", None),
            forced_bos_token_id=config.bos_token_id if config.model_type == "bart" else None,
            eos_token_id=config.eos_token_id,
            pad_token_id=config.pad_token_id or 0,
            use_cache=True,
        )


def _remove_dropout(backbone: nn.Module) -> None:
    for module in backbone.modules():
        for name in ("p", "dropout", "activation_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
