"""The peer's models: PEFT's, and the paper's Code 1. Each starts from promptrig's first weights."""

from typing import Any

import peft
import torch
from torch import Tensor, nn
from torch.nn import functional

from promptrig.methods.adapters import Lora, Peft
from promptrig.models.hf import network_of
from promptrig.models.virtual_tokens import HIDDEN_WIDTH
from promptrig.runs.model import attach_method
from promptrig.specs import RunSpec

IGNORED = -100


@torch.no_grad()
def peer_model(backbone: Any, spec: RunSpec) -> nn.Module:
    torch.manual_seed(spec.seed)
    if isinstance(spec.tuning, Peft):
        config = spec.tuning.config()
        config.task_type = "SEQ_2_SEQ_LM" if backbone.config.is_encoder_decoder else "CAUSAL_LM"
        return peft.get_peft_model(backbone, config)
    if not backbone.config.is_encoder_decoder:
        return _decoder_only(backbone, spec)
    # It also freezes the backbone, but for the layers that fine-tuning trains.
    start: Any = attach_method(backbone, spec)
    if spec.family == "finetune":
        return backbone
    if spec.family == "prefix":
        return _prefix(backbone, spec, start.method.networks["decoder"])
    if spec.loss:
        return Code1(backbone, spec, start)
    config = peft.PromptTuningConfig(
        task_type="SEQ_2_SEQ_LM",
        num_virtual_tokens=spec.prompt_length,
        num_transformer_submodules=1,
    )
    model = peft.get_peft_model(backbone, config)
    model.prompt_encoder.default.embedding.weight.copy_(start.method.prompts["encoder"])
    return model


def _decoder_only(backbone: Any, spec: RunSpec) -> nn.Module:
    if spec.family == "lora":
        return peft.get_peft_model(backbone, Lora.of(spec).config(network_of(backbone)))
    # The packed backend would replace the model's attention.
    start = attach_method(backbone, spec.model_copy(update={"backend": "transformers"})).method()[1]
    if start.prompt is not None:
        kind, weights = peft.PromptTuningConfig, start.prompt
    elif start.prefix is not None:
        # PEFT's prefix network cannot start from given keys and values, so these are its weights.
        kind, weights = peft.PrefixTuningConfig, start.prefix.permute(3, 0, 1, 2, 4).flatten(1)
    else:
        return backbone
    config = kind(task_type="CAUSAL_LM", num_virtual_tokens=spec.prompt_length)
    model = peft.get_peft_model(backbone, config)
    model.prompt_encoder.default.embedding.weight.copy_(weights)
    return model


def _prefix(backbone: Any, spec: RunSpec, start: Any) -> nn.Module:
    layers = start.shape[0]
    # PEFT gives layer i the block 2i, modulo the layers. Told of twice as many, it shares none.
    config = peft.PrefixTuningConfig(
        task_type="SEQ_2_SEQ_LM",
        num_virtual_tokens=spec.prompt_length,
        num_layers=2 * layers,
        num_attention_heads=start.shape[2],
        prefix_projection=True,
        encoder_hidden_size=HIDDEN_WIDTH,
    )
    model = peft.get_peft_model(backbone, config)
    network = model.prompt_encoder.default
    network.embedding.weight.copy_(start.table)
    network.transform[0].load_state_dict(start.hidden.state_dict())
    for name, weight in network.transform[2].named_parameters():
        weight.view(2 * layers, -1)[::2] = getattr(start.output, name).view(layers, -1)
    return model


class Code1(nn.Module):
    """A decoder prompt with the SPC loss. Only the heads' scalars are padded to fixed lengths."""

    def __init__(self, backbone: Any, spec: RunSpec, start: Any) -> None:
        super().__init__()
        self.backbone, self.prompt = backbone, start.method.prompts["decoder"]
        heads = start.spc
        self.w_x, self.w_y, self.w_p = heads.x_head, heads.y_head, heads.p_head
        self._source_length, self._target_length = heads.x_map.shape[1], heads.y_map.shape[1]
        self.w = nn.Linear(self._source_length + self._target_length, self._target_length)
        self.w.weight.copy_(torch.cat([heads.x_map, heads.y_map], 1))
        self.w.bias.copy_(heads.map_bias)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor
    ) -> dict[str, Tensor]:
        shifted = self.backbone.prepare_decoder_input_ids_from_labels(labels)
        prompt = self.prompt.expand(len(labels), -1, -1)
        outputs = self.backbone(
            input_ids,
            attention_mask,
            decoder_inputs_embeds=torch.cat([prompt, self.backbone.model.shared(shifted)], 1),
            labels=functional.pad(labels, (len(self.prompt), 0), value=IGNORED),
            output_hidden_states=True,
        )
        real = functional.pad(labels != IGNORED, (len(self.prompt), 0), value=True)
        x = self.w_x(outputs.encoder_hidden_states[0]).squeeze(-1) * attention_mask
        y = self.w_y(outputs.decoder_hidden_states[-1]).squeeze(-1) * real
        p = self.w_p(outputs.decoder_hidden_states[0]).squeeze(-1)
        x = functional.pad(x, (0, self._source_length - x.shape[1]))
        y = functional.pad(y, (0, self._target_length - y.shape[1]))
        gaps = (self.w(torch.cat([x, y], 1))[:, : p.shape[1]] - p) * real
        spc_loss = gaps.float().pow(2).sum(1).sqrt().mean()
        return {"loss": outputs.loss + spc_loss, "cross_entropy": outputs.loss}
