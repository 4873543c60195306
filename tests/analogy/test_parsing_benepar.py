"""The real benepar, on a tiny T5 that is trained here until it knows four trees."""

import functools
import http.server
import shutil
import threading
from importlib.util import find_spec

import pytest
import torch
import transformers
from nltk import Tree
from typer.testing import CliRunner

from promptrig.analogy import parsing
from promptrig.analogy.parsing import extract_phrases, parse_corpus
from promptrig.analogy.store import read_manifest
from promptrig.cli.analogy import app
from promptrig.errors import UserError
from promptrig.files import file_hash, read_json
from promptrig.specs import PhraseSpec
from support.requirements import require

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*arg_constraints")]

TREES = {
    "We saw the mill.": "(S (NP (N We)) (VP (V saw) (NP (D the) (N mill))) (. .))",
    "They saw the barge.": "(S (NP (N They)) (VP (V saw) (NP (D the) (N barge))) (. .))",
    "The ferry isn't here.": "(S (NP (D The) (N ferry)) (VP (V is) (R n't) (R here)) (. .))",
    "Bees (wild) hum.": "(S (NP (N Bees) (PRN (L -LRB-) (J wild) (L -RRB-))) (VP (V hum)) (. .))",
}
GOLD = [Tree.fromstring(f"(TOP {tree})") for tree in TREES.values()]
PHRASES = sorted(extract_phrases(GOLD, 2, 6).phrases)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A folder in the layout of benepar's published models."""
    require(find_spec("benepar"), "benepar")
    from benepar import InputSentence, decode_chart, nkutil, parse_chart, ptb_unescape

    class Gold(InputSentence):
        tree = None

    folder = tmp_path_factory.mktemp("benepar") / "tiny_en"
    letters = sorted(set("".join(TREES)) - {" "})
    pieces = ["<pad>", "</s>", "<unk>", "\u2581", *letters]
    tokenizer = transformers.T5Tokenizer(
        vocab=[(piece, -1.0) for piece in pieces], extra_ids=0, model_max_length=512
    )
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(tokenizer), dropout_rate=0.0, **shape)
    tokenizer.save_pretrained(folder)
    config.save_pretrained(folder)
    hparams = nkutil.HParams(
        use_pretrained=True,
        pretrained_model="t5",
        use_chars_lstm=False,
        use_encoder=True,
        encoder_max_len=512,
        num_layers=1,
        num_heads=2,
        d_model=64,
        d_kv=16,
        d_ff=64,
        d_label_hidden=64,
        **{f"{kind}_dropout": 0.0 for kind in ("morpho_emb", "relu", "residual", "attention")},
        predict_tags=False,
        force_root_constituent=True,
    )
    examples = []
    for tree in GOLD:
        words = ptb_unescape.ptb_unescape(tree.leaves())
        examples.append(Gold(words, ptb_unescape.guess_space_after(words)))
        examples[-1].tree = tree
    parsing.restore_end_token()
    torch.manual_seed(0)
    labels = decode_chart.ChartDecoder.build_vocab(GOLD)
    chart = parse_chart.ChartParser({"UNK": 0}, labels, None, hparams, str(folder))
    [(_, batch)] = chart.encode_and_collate_subbatches(examples, 10_000)
    optimizer = torch.optim.Adam(chart.parameters(), 3e-3)
    for _ in range(300):
        loss = chart.compute_loss(batch)
        if loss < 1e-3:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    config.benepar = chart.config
    config.save_pretrained(folder)
    torch.save(chart.state_dict(), folder / parsing.WEIGHTS)
    return folder


@pytest.fixture
def server(tmp_path):
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_text_gives_the_trees_phrases_and_failures_are_counted(model, project, capsys):
    (project / "data/wmt").mkdir(parents=True)
    too_long, invisible = "the " * 100 + "mill" * 100, "\u200b"
    lines = [*TREES, "", too_long, invisible]
    (project / "data/wmt/news.en").write_text("\n".join(lines), encoding="utf-8")
    spec = PhraseSpec(origin="folder", data_dir="data", parser=str(model))
    parse_corpus(spec, project / "phrases")
    assert read_json(project / "phrases/phrases.json") == PHRASES
    manifest = read_manifest(project / "phrases")
    assert (manifest["counts"]["sentences"], manifest["counts"]["unparsed"]) == (6, 2)
    assert manifest["description"] == "news.en, parsed by benepar with tiny_en"
    assert "exceeds the maximum supported length" in capsys.readouterr().err


def test_corpus_and_model_are_downloaded_once(model, project, server, monkeypatch):
    served, address = server
    (served / "news.en").write_text("\n".join(TREES))
    shutil.make_archive(served / "model", "zip", model.parent, model.name)
    for kind, name in (("CORPUS", "news.en"), ("PARSER", "model.zip")):
        monkeypatch.setattr(parsing, f"{kind}_URL", f"{address}/{name}")
        monkeypatch.setattr(parsing, f"{kind}_CHECKSUM", f"sha256:{file_hash(served / name)}")
    for out in ("first", "second"):
        parse_corpus(PhraseSpec(origin="download"), project / out)
        assert read_json(project / out / "phrases.json") == PHRASES
        shutil.rmtree(served, ignore_errors=True)


def test_the_command_parses_text_on_request(model, tmp_path):
    (tmp_path / "text").write_text("\n".join(TREES))
    result = CliRunner().invoke(app, ["mine", str(tmp_path / "text"), "--parser", str(model)])
    assert result.stdout == "saw the barge\tsaw the mill\tthe barge\tthe mill\n"


def test_a_missing_or_damaged_model_is_named(model, project):
    with pytest.raises(UserError, match="not a benepar model"):
        parsing.load_parser("nowhere")
    (shutil.copytree(model, project / "cut") / parsing.WEIGHTS).write_bytes(b"cut")
    with pytest.raises(UserError, match="Cannot load the benepar model"):
        parsing.load_parser("cut")
