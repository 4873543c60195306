"""Prompt tuning (Lester et al., 2021) and prefix tuning (Li and Liang, 2021)."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self

from promptrig.errors import UserError
from promptrig.extensions import Adapter, Method, method
from promptrig.settings import setting

if TYPE_CHECKING:
    from torch import Tensor

    from promptrig.models.architectures import Architecture
    from promptrig.models.base import Network, Stack, Steerer, TunedModel

Position = Literal["encoder", "decoder", "both"]
Initialisation = Literal["rand", "vocab", "text"]
STARTS: dict[str, dict[str, Any]] = {
    "rand": {"prompt_start": "rand", "initial_text": None},
    "vocab": {"prompt_start": "vocab", "initial_text": None},
    "text": {"prompt_start": "text"},
}


class VirtualTokens(Method):
    prompt_length: int = setting(
        20, "The vectors in a prompt, or the positions in a prefix.", ge=1, top_level=True
    )
    prompt_position: Position | None = setting(
        None,
        "`encoder`, `decoder` or `both`, for a prompt. A prefix's is part of its name.",
        top_level=True,
        cost=True,
    )
    initial_text: str | None = setting(
        None, "Where a `_text` method starts. Unset, it is the template's own words."
    )
    prompt_start: Initialisation = "vocab"
    initial_tokens: tuple[int, ...] = ()

    def virtual_tokens(self, side: str | None = None) -> int:
        return self.prompt_length if not side or self.prompt_position in (side, "both") else 0

    def check(self, architecture: "Architecture", backend: str) -> None:
        if architecture.decoder_only and self.virtual_tokens("encoder"):
            raise UserError(
                "This model has no encoder. Choose a prefix_dec method, or the prompt_position "
                "decoder."
            )

    def with_text(self, tokenize: Callable[[str], list[int]], template_words: str) -> Self:
        if self.prompt_start != "text":
            return self
        tokens = tuple(tokenize(self.initial_text or template_words))
        return self.model_copy(update={"initial_tokens": tokens})

    def starts(self, network: "Network", side: str) -> "tuple[Stack, Tensor] | None":
        """A side's stack and its initial vectors [P, D], if it gets any."""
        import torch

        if not (stack := getattr(network, side)) or not (length := self.virtual_tokens(side)):
            return None
        table = stack.token_embedding.weight.detach()
        # A plan only counts weights, and has no tokenizer.
        if self.prompt_start == "rand" or table.is_meta:
            scale = table.float().std() * getattr(stack.token_embedding, "embed_scale", 1.0)
            return stack, torch.randn(length, table.shape[1]).to(table.device) * scale.float()
        if self.prompt_start == "vocab" and length > len(table):
            raise UserError(f"prompt_length {length} exceeds the {len(table)} tokens.")
        # A short text repeats, as in PEFT.
        tokens = self.initial_tokens * length if self.prompt_start == "text" else range(length)
        if not tokens:
            raise UserError("Initialising from a text needs initial_text, or words in a template.")
        return stack, stack.embed(torch.tensor(tokens[:length], device=table.device)).detach()


@method("prompt")
class Prompt(VirtualTokens):
    names = {f"prompt_{name}": fixed for name, fixed in STARTS.items()}
    defaults = {
        "all": {"learning_rate": 1e-2, "prompt_position": "encoder"},
        # As in the SPC paper.
        "bart": {"prompt_position": "decoder"},
        "decoder_only": {
            "learning_rate": 3e-2,
            "spc_learning_rate": 1e-2,
            "prompt_position": "decoder",
        },
        # T5's embeddings are far larger than BART's, so a prompt must move further. Its gradient
        # from the cross-entropy is also far smaller, and the SPC term's would drown it.
        "t5": {"learning_rate": 1.0, "spc_learning_rate": 1e-2, "spc_weight": 0.01},
    }

    def check(self, architecture: "Architecture", backend: str) -> None:
        if not architecture.takes_prompt:
            raise UserError("transformers' code for this model takes no prompt.")
        super().check(architecture, backend)

    def build(self, network: "Network") -> "Steerer":
        from promptrig.models.virtual_tokens import Prompts

        return Prompts(network, self.starts)

    def export(self, model: "TunedModel") -> Adapter:
        from peft import PromptTuningConfig

        network = model.network
        if network.encoder and self.virtual_tokens("decoder"):
            # PEFT has no prompt there.
            encoder, decoder = (each.prompt for each in model.method())
            return Adapter(
                None, {"encoder": decoder[:0] if encoder is None else encoder, "decoder": decoder}
            )
        stack = network.encoder or network.decoder
        config = PromptTuningConfig(
            # PEFT finds these only in the configs that it knows.
            num_layers=len(stack.layers),
            num_attention_heads=stack.heads,
            token_dim=stack.token_embedding.weight.shape[1],
            task_type="SEQ_2_SEQ_LM" if network.encoder else "CAUSAL_LM",
            num_virtual_tokens=self.prompt_length,
            # With the default of 2, PEFT would expect a second half that it never uses.
            num_transformer_submodules=1,
        )
        steering = model.method()[0 if network.encoder else 1]
        return Adapter(config, {"prompt_embeddings": steering.prompt})


@method("prefix")
class Prefix(VirtualTokens):
    names = {
        "prefix_both_rand": STARTS["rand"] | {"prompt_position": "both"},
        "prefix_both_vocab": STARTS["vocab"] | {"prompt_position": "both"},
        **{f"prefix_dec_{name}": STARTS[name] | {"prompt_position": "decoder"} for name in STARTS},
    }
    defaults = {"all": {"learning_rate": 1e-3}}

    def check(self, architecture: "Architecture", backend: str) -> None:
        if not architecture.takes_prefix:
            raise UserError("transformers' code for this model takes no prefix.")
        super().check(architecture, backend)
        if self.virtual_tokens("encoder") and backend == "transformers":
            raise UserError(
                "transformers' encoders take no prefix, so this needs the packed backend of BART "
                "or T5. Choose a prefix_dec method."
            )

    def build(self, network: "Network") -> "Steerer":
        from promptrig.models.virtual_tokens import Prefixes

        return Prefixes(network, self.starts)

    def export(self, model: "TunedModel") -> Adapter:
        import torch
        from peft import PrefixTuningConfig

        if self.virtual_tokens("encoder"):
            raise UserError(
                "PEFT has no prefix on the encoder, so it would load this one and give other text"
            )
        prefix = model.method()[1].prefix
        layers, _, heads, _, head_size = prefix.shape
        blocks = prefix.permute(3, 0, 1, 2, 4).flatten(2)
        if model.network.encoder:
            # Here PEFT gives layer i the block 2i, modulo the layers. So declare twice as many,
            # and skip every odd one.
            blocks, layers = torch.stack([blocks, torch.zeros_like(blocks)], 2), 2 * layers
        config = PrefixTuningConfig(
            task_type="SEQ_2_SEQ_LM" if model.network.encoder else "CAUSAL_LM",
            num_virtual_tokens=self.prompt_length,
            num_layers=layers,
            num_attention_heads=heads,
            token_dim=heads * head_size,
        )
        return Adapter(config, {"prompt_embeddings": blocks.flatten(1)})
