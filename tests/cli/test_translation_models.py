"""Encoder-decoders whose tokenizers put a language code or a start token on every text."""

import json
import string

import pytest
import torch
import transformers

from promptrig import export_run, load_run
from support.commands import COLUMNS, assert_refused, write_csv
from support.engine import outputs_without_promptrig
from support.tiny import save_tiny, tiny_tokenizer

SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase]
CODES = {
    "mbart": ("de_DE", "fr_XX"),
    "mbart50": ("de_DE", "fr_XX"),
    "nllb": ("deu_Latn", "fra_Latn"),
}
ROWS = [(f"das tor {each}", f"la porte {each}") for each in string.ascii_lowercase[:12]]


def save(kind, folder):
    scored = [(symbol, -1.0) for symbol in SYMBOLS]
    if kind == "nllb":
        options = {"merges": [], "extra_special_tokens": ["eng_Latn", *CODES[kind]]}
        tokenizer = transformers.NllbTokenizer(
            vocab={s: n for n, s in enumerate(SYMBOLS)}, **options
        )
    else:
        name = "MBartTokenizer" if kind == "mbart" else "MBart50Tokenizer"
        tokenizer = getattr(transformers, name)(vocab=scored)
    sizes = {
        "vocab_size": len(tokenizer),
        "d_model": 16,
        "decoder_start_token_id": 2,
        "init_std": 0.5,
    }
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("m2m_100" if kind == "nllb" else "mbart", **sizes)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("kind", CODES)
def test_languages_reach_training_generation_and_the_export(kind, command, project):
    save(kind, project / "model")
    write_csv(project / "a.csv", ROWS, "qa")
    flags, (german, french) = ("a.csv", *COLUMNS, "--model", "./model"), CODES[kind]
    assert_refused(command("inspect", *flags), "--source-language and --target-language")
    flags += ("--source-language", german, "--target-language")
    assert_refused(command("inspect", *flags, "french"), "has no language french")
    shown = json.loads(command("inspect", *flags, french, "--tokens").out.splitlines()[0])
    theirs = transformers.AutoTokenizer.from_pretrained("model", src_lang=german, tgt_lang=french)
    pair = theirs(ROWS[0][0], text_target=ROWS[0][1])
    # The first mBART's code ends its labels only so that the decoder starts from it.
    labels = pair["labels"][:-1] if kind == "mbart" else pair["labels"]
    assert (shown["input_ids"], shown["labels"]) == (pair["input_ids"], labels)

    settings = ("--method", "untuned", "--num-beams", 1, "--max-target-length", 16)
    assert command("train", *flags, french, *settings, "--out", "untuned").code == 0
    sources = [source for source, _ in ROWS]
    start = "decoder_start_token_id" if kind == "mbart" else "forced_bos_token_id"
    options = {start: theirs.convert_tokens_to_ids(french), "forced_eos_token_id": None}
    if kind != "mbart":
        options["begin_suppress_tokens"] = [options[start]]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("model")
    written = model.generate(**theirs(sources, return_tensors="pt"), max_new_tokens=6, **options)
    expected = [text.strip() for text in theirs.batch_decode(written, skip_special_tokens=True)]
    assert load_run("untuned").generate(sources, max_new_tokens=6) == expected and any(expected)


def test_an_export_starts_from_the_target_s_language(command, project):
    save("mbart50", project / "model")
    write_csv(project / "a.csv", ROWS, "qa")
    flags = ("--source-language", "de_DE", "--target-language", "fr_XX", "--max-target-length", 16)
    flags += ("--model", "./model", "--method", "lora", "--epochs", 1, "--num-beams", 1)
    assert command("train", "a.csv", *COLUMNS, *flags, "--out", "run").code == 0
    texts, folder = ["das tor", "ein haus"], export_run("run", "export")
    assert outputs_without_promptrig(texts, [folder]) == [load_run("run").generate(texts)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    forced = transformers.GenerationConfig.from_pretrained(folder).forced_bos_token_id
    assert tokenizer.convert_ids_to_tokens([tokenizer.encode("a")[0], forced]) == ["de_DE", "fr_XX"]


def test_a_model_without_codes_takes_no_languages(command, tiny_bart):
    done = command("inspect", "data.csv", *COLUMNS, "--model", tiny_bart, "--source-language", "de")
    assert_refused(done, "has no language codes")


def test_a_t5_gets_the_start_token_of_its_tokenizer(command, project):
    tiny_tokenizer("bart").save_pretrained(save_tiny("t5", project / "model"))
    flags = ("data.csv", *COLUMNS, "--model", "./model")
    shown = json.loads(command("inspect", *flags).out.splitlines()[0])
    assert shown == {"source": "<s>ask 0 now</s>", "target": "<s>say 0</s>"}
    settings = ("--method", "lora", "--epochs", 1, "--num-beams", 2, "--max-target-length", 8)
    assert command("train", *flags, *settings, "--out", "run").code == 0
    folder = export_run("run", "export")
    config = transformers.GenerationConfig.from_pretrained(folder)
    config.update(max_new_tokens=8)
    config.save_pretrained(folder)
    texts = ["ask 1 now", "x"]
    expected = load_run("run").generate(texts, max_new_tokens=8)
    assert outputs_without_promptrig(texts, [folder]) == [expected] and all(expected)
