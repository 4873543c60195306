"""Chat templates in the styles of today's models, tokenizers of their kinds, and taught models."""

from functools import cache

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIAL = ["<pad>", "<eos>", "<bos>", "<|open|>", "<|shut|>", "<|body|>", "<|spare|>"]
TURN = "<|open|>{{ m.role }}\n%s<|shut|>\n"
ASK = "{% if add_generation_prompt %}<|open|>assistant\n{% endif %}"
TEXT_PARTS = "{% for p in m.content if p.type == 'text' %}{{ p.text }}{% endfor %}"


def turns(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


TEMPLATES = {
    "plain": turns(TURN % "{{ m.content }}") + ASK,
    "default system": (
        "{% if messages[0].role != 'system' %}<|open|>system\nBe brief.<|shut|>\n{% endif %}"
        + turns("{{ '<|open|>' + m.role + '\n' + m.content + '<|shut|>\n' }}")
        + ASK
    ),
    "trimmed": (
        "{{ bos_token }}"
        + turns("<|open|>{{ m.role }}<|body|>\n\n{{ m.content | trim }}<|shut|>")
        + "{% if add_generation_prompt %}<|open|>assistant<|body|>\n\n{% endif %}"
    ),
    "instruction": turns(
        "{% if m.role == 'assistant' %} {{ m.content }} {{ eos_token }}"
        "{% else %}{{ bos_token }}[ASK] {{ m.content }} [/ASK]{% endif %}"
    ),
    "space": (
        turns("{{ m.role }}: {{ m.content }}<|shut|>")
        + "{% if add_generation_prompt %}assistant:{% endif %}"
    ),
    "channel": (
        turns(
            "<|open|>{{ m.role }}{{ '<|spare|>final' if m.role == 'assistant' }}<|body|>"
            "{{ m.content }}<|shut|>"
        )
        + "{% if add_generation_prompt %}<|open|>assistant{% endif %}"
    ),
    "closed by eos": (
        turns(TURN % "{{ m.content }}")
        + "{% if add_generation_prompt %}<|open|>assistant\n{% else %}{{ eos_token }}{% endif %}"
    ),
    "parts": turns(
        TURN
        % ("{% if m.content is string %}{{ m.content }}{% else %}" + TEXT_PARTS + "{% endif %}")
    )
    + ASK,
    "thinking": (
        turns(
            TURN % "{% if m.role == 'assistant' and loop.last and '</think>' not in m.content %}"
            "<think>{{ m.reasoning_content }}</think>\n{% endif %}{{ m.content }}"
        )
        + "{% if add_generation_prompt %}<|open|>assistant\n"
        "{{ '<think></think>\n' if enable_thinking is false }}{% endif %}"
    ),
}
CORPUS = [
    "the hat is on the mat.\n\nthat is the end. Yes: no, 17 and 4",
    "def f(x):\n    return x\n\n\tpass\n    the  end\n    yes\n  no",
    "user\nassistant\nsystem\nassistant: the hat user: that [ASK] it [/ASK] glad sad",
] * 20
WORDS = r" ?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
KINDS = ("bytes", "gpt2", "llama3", "sentencepiece", "llama2")


@cache
def _trained(kind):
    if kind in ("sentencepiece", "llama2"):
        core = Tokenizer(models.BPE())
        if kind == "llama2":
            steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
            core.normalizer = normalizers.Sequence(steps)
        trainer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.pre_tokenizer, core.decoder = trainer, decoders.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n", "\t", "é"]
    else:
        core = Tokenizer(models.BPE())
        steps = [pre_tokenizers.Split(Regex(WORDS), "isolated")] if kind == "llama3" else []
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind == "gpt2"))
        core.pre_tokenizer, core.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": SPECIAL, "initial_alphabet": alphabet, "show_progress": False}
    size = 0 if kind == "bytes" else 500
    core.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=size, **options))
    return core.to_str()


def tokenizer_of(kind="bytes", template=None):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained(kind)),
        **dict(zip(("pad_token", "eos_token", "bos_token"), SPECIAL, strict=False)),
        chat_template=TEMPLATES.get(template, template),
    )


def said(*texts):
    """A user's turns and an assistant's, in turn."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def save_llama(folder, tokenizer, knows=(), change=None, **config):
    """A tiny Llama that has learnt these texts by heart."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes | config)
    model = transformers.LlamaForCausalLM(config)
    if knows:
        batch = tokenizer(list(knows), padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(200):
            model(batch["input_ids"], batch["attention_mask"], labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    if change:
        with torch.no_grad():
            change(model)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()
