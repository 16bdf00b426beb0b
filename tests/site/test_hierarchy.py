from fnmatch import fnmatchcase
from random import Random

import pytest

from schemas.settings.queries import ConceptCutOff
from stream.site.globs import matches_glob
from stream.site.hierarchy import (
    build_configured_lineage,
    generalise_values,
    get_domain_lineage,
    get_path_lineage,
)


def test_hierarchies_are_derived_from_paths_and_domains():
    assert get_path_lineage("/a/b/c?to=/x") == ("/a/b/c?*", "/a/b/*", "/a/*")
    assert get_path_lineage("/a/") == ("/a/*",)
    assert get_path_lineage("/cart") == get_path_lineage("/") == get_domain_lineage("direct") == ()
    assert (
        get_domain_lineage("google.com")
        == get_domain_lineage("m.google.com")
        == ("*.google.com", "*.com")
    )
    assert get_domain_lineage("bbc.co.uk") == ("*.bbc.co.uk", "*.co.uk", "*.uk")


def test_a_value_belongs_to_the_first_configured_concept_that_lists_it():
    lineage = build_configured_lineage(
        {"wear": ("shoes", "/hat"), "shoes": ("/s/*",), "rest": ("/s*",)}
    )
    assert lineage("/s/1") == ("shoes", "wear")
    assert [lineage("/hat"), lineage("/sale"), lineage("/x")] == [("wear",), ("rest",), ()]


def generalise_naively(occurrences, cut_off):
    """Map each value to its nearest ancestor (or itself) whose accumulated count meets
    `cut_off`.
    """

    def get_ancestors(node):
        return [concept for concept in get_path_lineage(node) if concept != node]

    def is_retained(node):
        level = sum(
            n
            for value, n in occurrences.items()
            if len(get_ancestors(value)) >= len(get_ancestors(node))
        )
        meets_thresholds = (
            accumulate_count(node) >= cut_off.absolute
            and accumulate_count(node) / level >= cut_off.relative
        )
        return meets_thresholds or not get_ancestors(node)

    def accumulate_count(node):
        nodes = {candidate for value in occurrences for candidate in (value, *get_ancestors(value))}
        children = [candidate for candidate in nodes if get_ancestors(candidate)[:1] == [node]]
        return occurrences.get(node, 0) + sum(
            accumulate_count(c) for c in children if not is_retained(c)
        )

    if cut_off.level:
        return {value: [value, *get_ancestors(value)[: cut_off.level]][-1] for value in occurrences}
    return {
        value: next(filter(is_retained, [value, *get_ancestors(value)])) for value in occurrences
    }


@pytest.mark.parametrize("seed", range(40))
def test_the_three_cut_offs_equal_the_oracle(seed):
    rng = Random(seed)
    paths = ("/" + "/".join(rng.choices("abc", k=rng.randint(1, 4))) for _ in range(12))
    occurrences = {path: rng.randint(1, 9) for path in paths}
    for cut_off in (
        ConceptCutOff(level=rng.randint(1, 3)),
        ConceptCutOff(absolute=rng.randint(2, 15)),
        ConceptCutOff(relative=rng.choice([0.05, 0.125, 0.3])),
    ):
        assert generalise_values(occurrences, get_path_lineage, cut_off) == generalise_naively(
            occurrences, cut_off
        )


def test_globs_equal_the_standard_library():
    rng = Random(0)
    for _ in range(3000):
        glob, text = ("".join(rng.choices(s, k=rng.randint(0, 5))) for s in ("ab*", "ab"))
        assert matches_glob(glob, text) == fnmatchcase(text, glob)
