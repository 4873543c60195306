"""Conversations in QReCC's JSON form. Each later turn has a pronoun or an ellipsis to resolve."""

import json
from dataclasses import dataclass
from typing import Any

from tools.sample.grammar import NAMES, Dice

CONVERSATIONS = {"train": 85, "test": 18}
SLOTS = {
    "job": ("painter", "singer", "writer", "chef", "pilot", "teacher"),
    "music": ("jazz", "rock", "folk", "pop"),
    "goods": ("boats", "shoes", "clocks", "bikes", "lamps"),
    "land": ("river", "market", "mountain", "fishing"),
    "year": tuple(str(year) for year in range(1980, 2010)),
}


@dataclass(frozen=True)
class Topic:
    opening: tuple[str, str]
    # Question, rewrite, answer.
    follow_ups: tuple[tuple[str, str, str], ...]


def _person(he: str, his: str) -> Topic:
    return Topic(
        ("Who is {name}?", "{name} is a {job}."),
        (
            (f"Where was {he} born?", "Where was {name} born?", "In {town}."),
            (f"When did {he} retire?", "When did {name} retire?", "In {year}."),
            (f"Did {he} win a prize?", "Did {name} win a prize?", "Yes, {number}."),
            (f"Who was {his} teacher?", "Who was {name}'s teacher?", "{other}."),
            ("Any children?", "Does {name} have any children?", "Yes, {number}."),
        ),
    )


TOPICS = (
    _person("he", "his"),
    _person("she", "her"),
    Topic(
        ("Who are {name}?", "{name} are a {music} band."),
        (
            ("When did they form?", "When did {name} form?", "In {year}."),
            ("Where do they play?", "Where do {name} play?", "In {town}."),
            ("Who is their singer?", "Who is the singer of {name}?", "{other}."),
            ("How many albums?", "How many albums do {name} have?", "About {number}."),
        ),
    ),
    Topic(
        ("What is {name}?", "{name} is a firm that makes {goods}."),
        (
            ("Who founded it?", "Who founded {name}?", "{other} did."),
            ("Where is it based?", "Where is {name} based?", "In {town}."),
            ("When did it open?", "When did {name} open?", "In {year}."),
            ("How many shops?", "How many shops does {name} have?", "About {number}."),
        ),
    ),
    Topic(
        ("Tell me about {name}.", "{name} is a {land} town."),
        (
            ("Who is its mayor?", "Who is the mayor of {name}?", "{other}."),
            ("When should I visit it?", "When should I visit {name}?", "In {month}."),
            ("How do I get there?", "How do I get to {name}?", "By bus."),
            ("Any hotels?", "Are there any hotels in {name}?", "Yes, {number}."),
        ),
    ),
)


def files() -> dict[str, str]:
    dice = Dice(1)
    # No name comes twice, so a test question can only be answered from its history.
    names = iter(dice.shuffled(NAMES))
    texts = {}
    for split, count in CONVERSATIONS.items():
        turns = [turn for at in range(count) for turn in _conversation(dice, next(names), at + 1)]
        lines = ",\n".join(json.dumps(turn, separators=(",", ":")) for turn in turns)
        texts[f"qrecc/qrecc_{split}.json"] = f"[\n{lines}\n]\n"
    return texts


def _conversation(dice: Dice, name: str, number: int) -> list[dict[str, Any]]:
    topic = dice.pick(TOPICS)
    words = dice.words(SLOTS) | {"name": name}
    first_question, first_answer = topic.opening
    script = [(first_question, first_question, first_answer), *dice.shuffled(topic.follow_ups)[:2]]
    history: list[str] = []
    turns = []
    for turn_number, templates in enumerate(script, 1):
        question, rewrite, answer = (template.format(**words) for template in templates)
        turns.append(
            {
                "Context": history,
                "Question": question,
                "Rewrite": rewrite,
                "Answer": answer,
                "Answer_URL": "",
                "Conversation_no": number,
                "Turn_no": turn_number,
                "Conversation_source": "",
            }
        )
        # The official histories hold earlier questions in their rewritten form.
        history = [*history, rewrite, answer]
    return turns
