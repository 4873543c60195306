"""Bracketed trees in place of WMT's, and short sentences in place of Tatoeba's."""

from tools.sample.grammar import DAYS, NAMES, Dice

TREES = 150
SENTENCES = 300
NOUNS = (
    *("bridge", "council", "market", "library", "harbour", "school", "river", "museum"),
    *("budget", "station", "farm", "choir", "bakery", "tower", "garden", "ferry"),
)
ADJECTIVES = ("new", "old", "small", "local", "northern", "quiet")
DETERMINERS = ("the", "the", "the", "this", "any", "our")
PREPOSITIONS = ("of", "of", "of", "in", "to", "near")
VERBS = ("visit", "repair", "close", "support", "paint", "leave")
MODALS = ("will", "may", "must")

SUBJECTS = ("I", "We", "You", "They")
ACTIONS = (
    *("like the harbour", "need a ladder", "sing at night", "paint boats", "know this river"),
    *("grow plums", "hear the bells", "keep bees", "sell old maps", "walk to the mill"),
    *("bake on Fridays", "feed the goats"),
)
FRAMES = (
    "{subject} {action}.",
    "{subject} don't {action}.",
    "{subject} never {action}.",
    "{subject} can't {action}.",
    "{subject} still {action}.",
    "{subject} {action} too.",
    "{subject} want to {action}.",
    "{subject}'ll {action} soon.",
)


def files() -> dict[str, str]:
    dice = Dice(5)
    trees = "".join(f"(ROOT {_clause(dice)})\n" for _ in range(TREES))
    sentences = [
        frame.format(subject=subject, action=action) + "\n"
        for frame in FRAMES
        for subject in SUBJECTS
        for action in ACTIONS
    ]
    chosen = "".join(dice.shuffled(sentences)[:SENTENCES])
    return {"wmt/sample.trees": trees, "tatoeba/sentences.txt": chosen}


def _clause(dice: Dice) -> str:
    name = f"(NP (NNP {dice.pick(NAMES)}))"
    remark = f"(PRN (-LRB- -LRB-) (NP (NNP {dice.pick(DAYS)})) (-RRB- -RRB-))"
    subject = dice.pick((name, _noun_phrase(dice), _noun_phrase(dice)))
    ending = dice.pick(("", f" {_prepositional(dice)}", f" {_prepositional(dice)}", f" {remark}"))
    action = f"(VP (VB {dice.pick(VERBS)}) {_noun_phrase(dice)})"
    modal = f"(MD {dice.pick(MODALS)}) {action}"
    plan = f"(VBZ plans) (S (VP (TO to) {action}))"
    return f"(S {subject} (VP {dice.pick((modal, modal, plan))}{ending}) (. .))"


def _noun_phrase(dice: Dice) -> str:
    simple = _simple_noun_phrase(dice)
    return dice.pick((simple, simple, f"(NP {simple} {_prepositional(dice)})"))


def _simple_noun_phrase(dice: Dice) -> str:
    adjective = dice.pick(("", "", f"(JJ {dice.pick(ADJECTIVES)}) "))
    determiner = dice.pick(DETERMINERS)
    tag = "PRP$" if determiner == "our" else "DT"
    return f"(NP ({tag} {determiner}) {adjective}(NN {dice.pick(NOUNS)}))"


def _prepositional(dice: Dice) -> str:
    return f"(PP (IN {dice.pick(PREPOSITIONS)}) {_simple_noun_phrase(dice)})"
