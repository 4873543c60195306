"""The 12 sentence analogies that the paper's slides show, with the slides' own spacing.

Liyan Wang and Yves Lepage, "Masked prompt learning for formal analogies beyond words", slides for
the IARML workshop at IJCAI-ECAI 2022.
"""

from promptrig.analogy.definition import Analogy
from promptrig.analogy.words import normalise

SHOWN = (
    ("he will come tomorrow.", "he will come.", "i have no time tomorrow.", "i have no time."),
    (
        "he is getting better.",
        "tom is getting better.",
        "he doesn 't like to lose.",
        "tom doesn 't like to lose .",
    ),
    (
        "what is going on here?",
        "he is intelligent.",
        "what's going on here?",
        "he ' s intelligent.",
    ),
    ("she teaches english.", "he teaches english.", "she betrayed you.", "he betrayed you."),
    ("close the door, please.", "shut the door, please.", "close the door.", "shut the door."),
    ("we're lost.", "you're lost.", "we're ambitious.", "you're ambitious."),
    ("we could wait.", "we could walk.", "i can wait.", "i can walk."),
    (
        "i don 't want to go with you.",
        "i just don 't want to go with you.",
        "i don 't want to talk to you.",
        "i just don 't want to talk to you.",
    ),
    (
        "he's my best friend.",
        "you are my best friend.",
        "he's taller than me.",
        "you are taller than me.",
    ),
    ("you promised.", "we promised.", "you don't have any proof.", "we don't have any proof."),
    ("what do you do?", "i know what to do.", "what do you say?", "i know what to say."),
    ("i trust you.", "i don't trust you.", "i know his address.", "i don't know his address."),
)


def slide_examples() -> list[Analogy]:
    return [Analogy(*map(normalise, terms)) for terms in SHOWN]
