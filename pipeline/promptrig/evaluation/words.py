"""The words of a text in any script."""

import unicodedata

import regex

# Chinese and Japanese, Thai and its neighbours, and Javanese and its neighbours. Only a dictionary
# could find their words, so each character, with the signs that belong to it, counts as one.
UNSPACED = regex.compile(r"[\p{L}&&[\p{lb=ID}\p{lb=CJ}\p{lb=NS}\p{lb=SA}\p{lb=AK}]]", regex.V1)
# Thai and Lao write some vowels as letters, before or after their consonant.
VOWEL_BEFORE, VOWEL_AFTER = r"\p{Logical_Order_Exception}", r"\u0e30\u0e32\u0e45\u0eb0\u0eb2"
WORD = regex.compile(
    rf"{VOWEL_BEFORE}?{UNSPACED.pattern}[\p{{M}}{VOWEL_AFTER}]*"
    rf"|(?:[[\p{{L}}\p{{N}}]--{UNSPACED.pattern}]\p{{M}}*)+",
    regex.V1,
)
# Soft hyphens and joiners lie inside words. A zero-width space lies between them.
INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.V1)
HAN = regex.compile(r"\p{Han}")


def words(text: str) -> list[str]:
    """Runs of letters and digits, whatever their case and however their accents are stored."""
    folded = unicodedata.normalize("NFKC", INVISIBLE.sub("", text)).casefold()
    # The Turkish dotted capital I folds to an i with a second dot.
    return WORD.findall(unicodedata.normalize("NFC", folded.replace("i\u0307", "i")))


def is_unspaced(word: str) -> bool:
    return bool(UNSPACED.match(word))
