"""Readable path segments for simulated products and articles."""

from random import Random

_ADJECTIVES = (
    *("oak", "red", "slim", "warm", "classic", "steel", "linen", "compact", "blue", "rustic"),
    *("light", "wool", "green", "folding", "modern", "soft", "large", "black", "travel", "glass"),
    *("copper", "vintage", "round", "bamboo", "quiet", "double", "marble", "urban", "tall", "grey"),
)
_NOUNS = (
    *("desk", "boots", "kettle", "lamp", "coat", "puzzle", "chair", "shelf", "basket", "mirror"),
    *("blanket", "jacket", "pan", "clock", "rug", "bottle", "stool", "scarf", "vase", "tent"),
    *("pillow", "bench", "knife", "frame", "bag", "mug", "tray", "helmet", "planter", "towel"),
)


def draw_slug(rng: Random) -> str:
    """Return two to four words joined by hyphens."""
    return "-".join([*rng.sample(_ADJECTIVES, rng.randint(1, 3)), rng.choice(_NOUNS)])


def draw_unique_slugs(rng: Random, slug_count: int) -> list[str]:
    slugs: dict[str, None] = {}
    while len(slugs) < slug_count:
        slugs[draw_slug(rng)] = None
    return list(slugs)
