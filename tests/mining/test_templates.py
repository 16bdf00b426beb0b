import sys
from random import Random

import pytest

from schemas.settings.templates import parse_template
from stream.mining.templates import START_STATE, TemplateMatcher
from stream.site.globs import matches_glob
from tests.mining import oracle
from tests.mining.oracle import parse_visits

FIGURE_1 = [
    "</index.htm | * | /offers/gifts.htm ; * , /purchase.htm | ?>",
    "^<* ; /offers/reduced.htm ; *>",
    "^<* ; /offers/junk.htm ; *>",
    "^<? ; /offers/2ndhand.htm ; *>",
]


def matches_templates(texts, sequence):
    matcher, state = TemplateMatcher(list(map(parse_template, texts))), START_STATE
    for item, opens in oracle.flatten_with_visit_starts(sequence):
        state = matcher.consume_item(state, item, opens)
    return matcher.is_accepting(state)


def test_only_host_1_matches_figure_1():
    home, gifts, junk, buy = "/index.htm", "/offers/gifts.htm", "/offers/junk.htm", "/purchase.htm"
    hosts = [[[home, gifts], [buy, gifts]], [[home, gifts, buy]], [[home, junk], [buy]]]
    assert [matches_templates(FIGURE_1, host) for host in hosts] == [True, False, False]
    assert not matches_templates(FIGURE_1, [[home, gifts, buy, gifts]])
    assert not matches_templates(FIGURE_1, [[home, junk, gifts], [buy, gifts]])
    assert matches_templates(FIGURE_1[:1], [[home, junk, gifts], [buy, gifts]])
    assert matches_templates(
        FIGURE_1, [["/", gifts], [buy, gifts]]
    )  # A log names the home page "/".


def test_matching_equals_the_oracle():
    rng, match_count = Random(1), 0
    for _ in range(1500):
        texts = [oracle.generate_template(rng, rng.random() < 0.3) for _ in range(2)]
        sizes = rng.choices([1, 2, 3], k=rng.randint(1, 3))
        sequence = [rng.choices("abc", k=size) for size in sizes]
        expected = oracle.is_accepted(list(map(parse_template, texts)), sequence)
        assert matches_templates(texts, sequence) == expected, (texts, sequence)
        match_count += expected
    assert 200 < match_count < 1300


@pytest.mark.parametrize(
    ("template", "matching", "non_matching"),
    [
        ("a | * | b", "ab|axb", "a b|ax xb"),
        ("a ; * , b", "a b|ax x b", "ab|a xb"),
        ("a , * ; b", "a b|a xb", "ab|axb"),
        ("* ; a ; *", "a|x xa x", "x"),
        ("? | ?", "ab", "a|a b|abc"),
    ],
)
def test_separators_around_a_wildcard(template, matching, non_matching):
    assert all(matches_templates([template], parse_visits(text)) for text in matching.split("|"))
    assert not any(
        matches_templates([template], parse_visits(text)) for text in non_matching.split("|")
    )


def test_fields_globs_and_quotes():
    sequence = [["referrer=news.example", "device=iPhone", "/p?id=3", "/a,b"]]
    assert matches_templates(
        ['[<Referrer = *.example>|<DEVICE=iphone>|DocName=/p?id=*|"/a,b"]'], sequence
    )
    assert not matches_templates(["? ; *"], sequence)
    assert not matches_templates(["*.example ; *"], sequence)


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("", 1, "expected a page"),
        ("/a | | /b", 6, "expected a page"),
        ("/a /b", 4, r"expected \| , or ;"),
        ("/a ,  ", 5, "expected a page"),
        ("/a | colour=red", 6, "the fields are"),
        ("referrer= | /a", 11, "expected a value"),
        ("</a | /b", 9, "expected >"),
        ("[/a>", 4, "expected"),
        ("/a | ^/b", 6, "expected a page"),
        ('"/a', 1, "expected a page"),
        ("?;" * 50 + "?", 101, "at most 50"),
    ],
)
def test_a_syntax_error_points_at_its_column(text, column, message):
    with pytest.raises(ValueError, match=f"column {column} of the template: .*{message}") as error:
        parse_template(text)
    assert str(error.value).splitlines()[-1] == " " * (column + 1) + "^"


def test_matching_time_is_linear_in_the_sequence_length():
    """A backtracking matcher would take exponential time on these inputs."""

    def count_calls(length):
        events = []
        sys.setprofile(lambda *event: events.append(1))
        try:
            assert not matches_templates(["* ; a ; " * 24 + "* ; b"], [["a"] * length])
        finally:
            sys.setprofile(None)
        return len(events)

    assert count_calls(400) < 2 * count_calls(200)
    assert not matches_glob("*a" * 50 + "*b*", "a" * 5000)
