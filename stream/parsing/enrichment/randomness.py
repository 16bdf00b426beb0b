"""Scores whether a path segment is spelled like a name or like random text.

The score is a log-likelihood ratio in bits. The model of names is a Markov chain over character
classes and pairs of letters. The model of random text is uniform over the smallest common alphabet
that has all of the segment's characters. So random text reaches a score of `n` with a probability
of at most about ``2 ** -n``, whatever its length.
"""

import re
from functools import cache
from math import log2
from string import ascii_lowercase, ascii_uppercase, digits

_LETTER_COSTS = """
    ca88iebdaea795fbj686bcfhcd 5dgg5ihg6dh6hf7hk8ad7jgpdj 5mbj6om57g9alf5ll9f8anopec
    5fgc4kfi5ffcfc6fnaag9hgled bd98bcbeafb895fbg568ecfbge 7gne68ek4ii9ig5hp8ba8njjdi
    6fje4jaa7kcae98hp79c7kjkgk 4hke4lin6fe9cc6io9c98iepdi 8c8a8bagfeb8958cga77gahfhb
    3ijc4ggk7hbeda7foi8e7ghpkf 4hfh6jgd6kb9fc5goa888ggpcj 5ehb5edg5id7dd7gnib99fklbj
    48ig4ihj6ngdad77oicf9ljkfj 7g976d6f7hcdeb9gkg86adinbe db99debecfb885c9j58999aihd
    5lff5gfc8mg7ig69p5b99llpfm cmpklpppbppblleplkpj0pcppl 5dca4ecg6hccab7ekb989dfpcd
    7g8h6fga6i9bed99hg859gfpce 5jeg4hhb5lfdfe7io8a99hglbf 9aab9cbf9ca786d9m677ddgffc
    4iki3lil5nheld7hpdejchjpah 4hef5mga5phdh97hp9aiemnp8g 7e7h6ikf5pjhflb5mkg4bkfpdm
    5c8c9ecc9cb97887pa78afbpde 4ddc4ldg5gdcc98dmedd8gcp9b 89889aab9e9a8aa7g879backfc
""".split()  # noqa: SIM905
"""The cost in half bits, as a base 36 digit, of each letter after each letter and then after none.

The frequencies are those of words in 13 languages that use the Latin script.
"""
_LOWER, _UPPER, _DIGIT, _SEPARATOR = range(4)
_CLASS_PROBABILITIES = (
    (0.79, 0.03, 0.05, 0.13),
    (0.42, 0.35, 0.16, 0.07),
    (0.05, 0.04, 0.76, 0.15),
    (0.65, 0.12, 0.22, 0.01),
)
"""The probability of each class after each class. A segment starts as if after a separator."""
_CLASSES = {
    character: index
    for index, characters in enumerate((ascii_lowercase, ascii_uppercase, digits, "-_"))
    for character in characters
}
_ALPHABETS = [
    (re.compile(f"[{characters}]+"), log2(size))
    for characters, size in (
        ("0-9", 10),
        ("0-9a-f", 16),
        ("0-9A-F", 16),
        ("a-z", 26),
        ("A-Z", 26),
        ("2-7a-z", 32),
        ("2-7A-Z", 32),
        ("0-9a-z", 36),
        ("0-9A-Z", 36),
        ("0-9A-Z_-", 37),
        ("a-zA-Z", 52),
        ("0-9a-zA-Z", 62),
        ("0-9a-zA-Z_-", 64),
    )
]


def score_name_likelihood(segment: str) -> float:
    """Return the score of `segment`, which has only ASCII letters, digits, ``-`` and ``_``."""
    random_cost = next(bits for pattern, bits in _ALPHABETS if pattern.fullmatch(segment))
    if segment.isalpha() and segment.islower():
        random_cost -= log2(_CLASS_PROBABILITIES[_LOWER][_LOWER])  # Both models know the class.
    return random_cost * len(segment) - sum(map(_compute_cost, "-" + segment, segment))


@cache
def _compute_cost(previous: str, character: str) -> float:
    """Return the bits that the model of names needs for `character` after `previous`."""
    previous_class, character_class = _CLASSES[previous], _CLASSES[character]
    class_cost = -log2(_CLASS_PROBABILITIES[previous_class][character_class])
    if character_class == _DIGIT:
        return class_cost + log2(len(digits))
    if character_class == _SEPARATOR:
        return class_cost + (0.25 if character == "-" else 2.75)
    starts_word = previous_class > _UPPER or previous_class < character_class
    costs = _LETTER_COSTS[-1 if starts_word else ascii_lowercase.index(previous.lower())]
    return class_cost + int(costs[ascii_lowercase.index(character.lower())], 36) / 2
