"""Everything that decides one run's result. A setting that a run does not use is None in it."""

from typing import Literal

from promptrig.config.data_specs import Spec

Position = Literal["encoder", "decoder", "both"]
Start = Literal["rand", "vocab"]
Layers = Literal["none", "all", "bottom_two", "top_two"]
Scheduler = Literal["none", "linear"]
Precision = Literal["auto", "fp32", "tf32", "bf16"]
Metric = Literal["rouge2", "rougeL", "f1", "accuracy"]


class ModelSpec(Spec):
    # The module of `promptrig.methods` that builds the method.
    family: str
    spc: bool = False
    prompt_length: int | None = None
    prompt_position: Position | None = None
    prompt_start: Start | None = None
    # None tunes the whole backbone, with its embeddings and output head.
    tuned_layers: tuple[Layers, Layers] | None = None
    lora_rank: int | None = None
    max_source_length: int = 512
    max_target_length: int = 64


class Decoding(Spec):
    """Search stops at `num_beams` finished outputs, and nothing forbids or penalises repeats."""

    num_beams: int = 1
    max_new_tokens: int = 64
    min_new_tokens: int = 0
    length_penalty: float = 1.0


class TrainingSpec(Spec):
    seed: int = 0
    epochs: int = 1
    batch_size: int = 16
    micro_batch_size: int | None = None
    learning_rate: float = 1e-4
    # Of the SPC heads, which blow up at the rates that T5's prompts need. None is the rate above.
    spc_learning_rate: float | None = None
    # The SPC term's weight in the loss. The paper's is 1.
    spc_weight: float | None = None
    # Clip the method's gradient and the SPC heads' by one norm, as transformers' Trainer would.
    joint_clipping: bool | None = None
    scheduler: Scheduler = "linear"
    warmup: float = 0.0
    weight_decay: float = 0.0
    max_gradient_norm: float = 1.0
    backbone_dropout: bool = False
    gradient_checkpointing: bool = False
    compile: bool = False
    validations_per_epoch: int = 1
    patience: int | None = None


class RunSpec(ModelSpec, TrainingSpec, Decoding):
    paper: Literal["spc", "analogy", "own"]
    profile: str
    task: str
    method: str
    # What tells apart runs of one task and method: a size of T5, or a domain of a user's task.
    variant: str | None = None
    kind: Literal["main", "transfer", "length", "position"] = "main"
    backbone: str
    # A hub commit, or the hash of a folder's files.
    backbone_revision: str | None = None
    precision: Precision = "auto"
    # They share each batch. Dropout's draws depend on their number.
    devices_per_run: int = 1
    metric: Metric = "rouge2"
    train_share: float = 1.0
    validation_share: float = 1.0
    # A transfer starts from a run on `source_task` and sees `shots` examples of `task`.
    source_task: str | None = None
    shots: int | None = None
    template: str | None = None
    masking: str | None = None

    @property
    def name(self) -> str:
        task = "-".join(filter(None, (self.task, self.variant)))
        if self.kind == "transfer":
            task = f"{self.source_task}-to-{task}-{self.shots}_shot"
        axis = {"length": f"-length_{self.prompt_length}", "position": f"-{self.prompt_position}"}
        return f"{task}-{self.method}{axis.get(self.kind, '')}-{self.seed}"
