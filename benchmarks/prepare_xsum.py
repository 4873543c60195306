"""Time and peak memory of preparing data of XSum's full size: python benchmarks/prepare_xsum.py"""

import json
import multiprocessing
import random
import resource
import string
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from promptrig.data.datasets import get_dataset
from promptrig.data.datasets.domains import XSUM_URL_FILE
from promptrig.data.datasets.xsum import XSUM_FILES
from promptrig.environment import turn_telemetry_off
from promptrig.specs import DataSpec

ARTICLES = {"train": 204_045, "validation": 11_332, "test": 11_334}
# 19 sentences of 21 words on average: about 2,400 bytes an article.
SENTENCES_IN_ARTICLE = (4, 34)
WORDS_IN_SENTENCE = 21
# About 63% of XSum is in no domain.
PATH_WEIGHTS = {
    "sport/football/": 22,
    "news/business-": 5,
    "news/uk-politics-": 4,
    "news/entertainment-arts-": 4,
    "news/technology-": 2,
    "news/uk-england-": 63,
}


def generate(folder: Path, share: float = 1.0) -> None:
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(5000)]
    sentences = [
        " ".join(rng.choices(words, k=WORDS_IN_SENTENCE)).capitalize() + "." for _ in range(5000)
    ]
    paths, weights = zip(*PATH_WEIGHTS.items(), strict=True)
    (folder / "xsum").mkdir()
    with (folder / XSUM_URL_FILE).open("w") as urls:
        for split, count in ARTICLES.items():
            with (folder / XSUM_FILES[split]).open("w") as articles:
                for number, path in enumerate(rng.choices(paths, weights, k=round(share * count))):
                    name = f"{split}{number}"
                    summary, *text = rng.choices(
                        sentences, k=1 + rng.randint(*SENTENCES_IN_ARTICLE)
                    )
                    article = {"document": "\n".join(text), "summary": summary, "id": name}
                    articles.write(json.dumps(article) + "\n")
                    page = f"http://www.bbc.co.uk/{path}{name}"
                    urls.write(f"http://web.archive.org/web/2017/{page}\t{name}\n")


def measure(name: str, folder: Path) -> tuple[float, float]:
    """Seconds, and the process's peak resident megabytes."""
    started = time.perf_counter()
    spec = DataSpec(name=name, origin="folder", data_dir=str(folder))
    get_dataset(name).prepare(spec, folder / "prepared" / name)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return time.perf_counter() - started, peak / 1e6


def main() -> None:
    turn_telemetry_off()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate(folder)
        megabytes = sum(path.stat().st_size for path in (folder / "xsum").iterdir()) / 1e6
        print(f"{sum(ARTICLES.values()):,} articles, {megabytes:.0f} MB")
        for name in ("xsum", "domains"):
            # A process of its own, since a peak never falls.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, peak = process.submit(measure, name, folder).result()
            print(f"{name}: {seconds:.0f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
