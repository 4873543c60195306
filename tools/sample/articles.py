"""News articles with the columns of XSum, and the list of URLs that gives their domains."""

import json
from dataclasses import dataclass
from itertools import count

from tools.sample.grammar import Dice

IN_EACH_DOMAIN = {"train": 48, "validation": 8, "test": 16}
IN_NO_DOMAIN = {"train": 12, "validation": 4, "test": 4}
HOSTS = ("www.bbc.co.uk", "www.bbc.com", "www.bbc.co.uk:80", "www.bbc.com:80")


@dataclass(frozen=True)
class Section:
    paths: tuple[str, ...]
    # One of each group makes the article.
    sentences: tuple[tuple[str, ...], ...]
    summary: str
    slots: dict[str, tuple[str, ...]]


DOMAIN_SECTIONS = (
    Section(
        ("sport/football/", "sport/0/hockey/"),
        (
            ("Fans filled the ground on {day}.", "Rain delayed the game on {day}."),
            ("{name} scored {number} goals and {other} had no reply in the {event}.",),
            ("The coach praised a young side.", "The teams meet again in {month}."),
        ),
        "{name} beat {other} to win the {event}.",
        {"event": ("cup final", "league title", "derby", "opening match")},
    ),
    Section(
        ("news/business-", "news/business/"),
        (
            ("Markets were calm on {day}.", "New figures came out on {day}."),
            ("{name}, which sells {goods}, said that profits {moved} by {number} percent.",),
            ("The firm is based in {town}.", "Its next report is due in {month}."),
        ),
        "Profits at {name} {moved} by {number} percent.",
        {"goods": ("shoes", "boats", "tea", "paint"), "moved": ("rose", "fell")},
    ),
    Section(
        ("news/uk-politics-",),
        (
            ("The debate ran late on {day}.", "The chamber was full on {day}."),
            ("{name}, a minister, told members that the law on {issue} must change.",),
            ("A vote is expected in {month}.", "{other} spoke against the plan."),
        ),
        "Minister {name} has called for a new law on {issue}.",
        {"issue": ("housing", "schools", "farming", "transport", "pensions")},
    ),
    Section(
        ("news/entertainment-arts-",),
        (
            ("Stars met in {town} on {day}.", "The awards were given on {day}."),
            ("The prize for best {work} went to {name}, who thanked the crowd.",),
            ("A tour will follow in {month}.", "The work took {number} years to make."),
        ),
        "{name} has won the award for best {work}.",
        {"work": ("film", "album", "novel", "play", "song")},
    ),
    Section(
        ("news/technology-",),
        (
            ("Engineers gave a talk on {day}.", "A trade show opened on {day}."),
            ("{name} showed a {device} that runs for {number} days on one charge.",),
            ("It goes on sale in {month}.", "Its rival {other} did not comment."),
        ),
        "A new {device} has been unveiled by {name}.",
        {"device": ("phone", "robot", "camera", "watch", "laptop")},
    ),
)
# Two of these paths only look like a domain's.
LOCAL_NEWS = Section(
    ("news/uk-england-", "news/uk-scotland-scotland-business-", "news/uk-wales-politics-"),
    (
        ("Drivers faced delays on {day}.", "Warnings were issued on {day}."),
        ("The {place} in {town} was shut after {weather} lasted for {number} hours.",),
        ("Nobody was hurt.", "Repairs will end in {month}."),
    ),
    "The {place} in {town} has closed after {weather}.",
    {"place": ("bridge", "school", "harbour"), "weather": ("snow", "heavy rain", "high winds")},
)


def files() -> dict[str, str]:
    dice = Dice(2)
    # Far below the numbers of real articles, so that these URLs name none.
    ids = map(str, count(1))
    summaries: set[str] = set()
    texts, urls = {}, []
    for split, each in IN_EACH_DOMAIN.items():
        lines = []
        for section in dice.shuffled(DOMAIN_SECTIONS * each + (LOCAL_NEWS,) * IN_NO_DOMAIN[split]):
            document, summary = _new_article(dice, section, summaries)
            name = next(ids)
            lines.append(json.dumps({"document": document, "summary": summary, "id": name}) + "\n")
            page = f"http://{dice.pick(HOSTS)}/{dice.pick(section.paths)}{name}"
            urls.append(f"http://web.archive.org/web/2017/{page}\t{name}\n")
        texts[f"xsum/{split}.jsonl"] = "".join(lines)
    return texts | {"xsum/XSum-WebArxiveUrls-BBCids.txt": "".join(urls)}


def _new_article(dice: Dice, section: Section, summaries: set[str]) -> tuple[str, str]:
    while True:
        words = dice.words(section.slots)
        summary = section.summary.format(**words)
        if summary not in summaries:
            summaries.add(summary)
            return "\n".join(map(dice.pick, section.sentences)).format(**words), summary
