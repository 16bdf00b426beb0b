"""Brute-force reference implementations of the miners.

A record or pattern is a tuple of visits. An itemset has one visit.
"""

from collections import Counter
from itertools import combinations, groupby, pairwise
from math import ceil, prod

from schemas.segments import Segment
from schemas.sessions import Session, View
from stream.mining import session_records
from stream.mining.records import encode_itemsets, encode_sequences
from stream.sessions import visit_pages


def parse_visits(text):
    """Parse single-letter pages: ``"ab c"`` is a visit of a then b, and a visit of c."""
    return tuple(map(tuple, text.split()))


def flatten_pages(record):
    return [page for visit in record for page in visit]


def enumerate_subpatterns(kind, record, max_length=99):
    """Return every pattern of up to `max_length` pages that `record` contains."""
    if kind == "itemset":
        hits = [(0, page) for page in sorted(set(flatten_pages(record)))]
    else:
        hits = [(visit_index, page) for visit_index, visit in enumerate(record) for page in visit]
    return {
        tuple(tuple(page for _, page in visit) for _, visit in groupby(subset, lambda hit: hit[0]))
        for length in range(1, min(len(hits), max_length) + 1)
        for subset in combinations(hits, length)
    }


def count_all_patterns(kind, records, max_length=99):
    return Counter(
        part for record in records for part in enumerate_subpatterns(kind, record, max_length)
    )


def filter_by_count(counts, min_count):
    return {pattern_visits: count for pattern_visits, count in counts.items() if count >= min_count}


def find_min_count_for_budget(counts, min_count, budget):
    while len(filter_by_count(counts, min_count)) > budget:
        min_count += 1
    return min_count


def contains_pattern(pruning, container, candidate):
    if pruning == "associative":
        return set(flatten_pages(candidate)) <= set(flatten_pages(container))
    if pruning == "partial":
        remaining = iter(container)
        return all(any(set(visit) <= set(other) for other in remaining) for visit in candidate)
    return ",".join(map("".join, candidate)) in ",".join(map("".join, container))


def prune_patterns(counts, pruning):
    def get_sort_key(pattern_visits):
        return -counts[pattern_visits], -len(flatten_pages(pattern_visits)), pattern_visits

    def is_dominating(other, pattern_visits):
        return contains_pattern(pruning, other, pattern_visits) and (
            not contains_pattern(pruning, pattern_visits, other)
            or get_sort_key(other) < get_sort_key(pattern_visits)
        )

    return {s: n for s, n in counts.items() if not any(is_dominating(other, s) for other in counts)}


def get_pattern_visits(pattern):
    return pattern.visits or (pattern.pages,)


def get_pattern_counts(patterns):
    counts = {get_pattern_visits(pattern): pattern.count for pattern in patterns}
    assert len(counts) == len(patterns)
    return counts


def encode_records(kind, records):
    return (
        encode_itemsets(map(flatten_pages, records))
        if kind == "itemset"
        else encode_sequences(records)
    )


def generate_records(rng):
    alphabet = "abcdef"[: rng.randint(1, 6)]
    distinct = [
        tuple(tuple(rng.choices(alphabet, k=rng.randint(0, 3))) for _ in range(rng.randint(0, 3)))
        for _ in range(rng.choice([1, 4, 12, 40]))
    ]
    return rng.choices(distinct, k=rng.randint(0, 2 * len(distinct) + 3))


def assert_measures(mined, counts):
    for pattern in mined.patterns:
        pattern_visits, support = get_pattern_visits(pattern), pattern.count / mined.records
        item_counts = [counts[((page,),)] for page in pattern.pages]
        if len(item_counts) == 1:
            antecedent_count = mined.records
        elif pattern.kind == "itemset":
            antecedent_count = min(item_counts)
            rules = [
                (p, pattern.count / n) for p, n in zip(pattern.pages, item_counts, strict=True)
            ]
            assert [(rule.given, rule.confidence) for rule in pattern.rules] == rules
        else:
            antecedent_count = counts[
                tuple(filter(None, (*pattern_visits[:-1], pattern_visits[-1][:-1])))
            ]
        assert list(pattern.pages) == flatten_pages(pattern_visits)
        assert (pattern.support, pattern.confidence) == (support, pattern.count / antecedent_count)
        assert (
            abs(pattern.interest * prod(n / mined.records for n in item_counts) / support - 1)
            < 1e-9
        )


def make_session(visitor, closed, names):
    """Return a session of single-letter pages, in which an uppercase letter is an inferred view."""
    views = [View(name.lower(), closed - 1, name.isupper()) for name in names]
    return Session(visitor, closed, closed, Segment("Mac", "Safari", "direct", "/"), views)


def generate_session(rng, closed, visitor_count=8):
    names = [*rng.choices("abcdAB", k=rng.randint(0, 2)), rng.choice("abcde")]
    return make_session(rng.randrange(visitor_count), closed, names)


def extract_visit(session):
    logged = [view.page for view in session.views if not view.is_inferred]
    return tuple(page for page, _ in groupby(logged))[: visit_pages.MAX_VISIT_PAGES]


def build_history(sessions, settings):
    """Return the sequence record of the visitor who made `sessions`."""
    record = []
    for session in sessions:
        if sessions[-1].close_time - session.close_time <= settings.history_s:
            record.append(list(extract_visit(session)))
    record = record[-session_records.MAX_HISTORY_VISITS :]
    while len(flatten_pages(record)) > session_records.MAX_HISTORY_PAGES:
        del record[0]
    return record


def compute_expected_counts(window_sessions, all_sessions, settings):
    """Return the record count and the count of every pattern, for itemsets and for sequences."""
    itemsets = [[[view.page for view in session.views]] for session in window_sessions]
    sequences = [
        build_history([session for session in all_sessions if session.visitor == visitor], settings)
        for visitor in {session.visitor for session in window_sessions}
    ]
    return [
        (len(records), count_all_patterns(kind, records, session_records.MAX_LENGTH))
        for kind, records in (("itemset", itemsets), ("sequence", sequences))
    ]


def assert_patterns(patterns, expected, settings):
    for mined, (record_count, counts) in zip(
        (patterns.itemsets, patterns.sequences), expected, strict=True
    ):
        requested = max(ceil(settings.min_support * record_count), 2 if record_count < 30 else 3)
        applied = find_min_count_for_budget(counts, requested, settings.pattern_budget)
        assert (mined.records, mined.min_count) == (record_count, applied)
        assert mined.budget_reached == (applied > requested)
        assert get_pattern_counts(mined.patterns) == filter_by_count(counts, applied)


def flatten_with_visit_starts(pattern_visits):
    """Return each item with whether it is the first of its visit."""
    return [(item, index == 0) for visit in pattern_visits for index, item in enumerate(visit)]


def matches_template(elements, separators, pattern_visits):
    """Match by trying every assignment of hits to `elements`."""
    hits = flatten_with_visit_starts(pattern_visits)

    def matches_suffix(index, position, between):
        """`between` holds the separators since the last hit that was matched."""
        if index == len(elements):
            return position == len(hits)
        element, after = elements[index], list(separators[index : index + 1])
        if element == "*" and matches_suffix(index + 1, position, between + after):
            return True
        if position == len(hits) or (element not in "*?" and element != hits[position][0]):
            return False
        if position and (set(between) == {"|"} if hits[position][1] else "," in between):
            return False
        in_one_visit = index and after == ["|"] == [separators[index - 1]]
        ends = range(position + 1, len(hits) + 1 if element == "*" else position + 2)
        return any(
            matches_suffix(index + 1, end, after)
            for end in ends
            if not (in_one_visit and any(opens for _, opens in hits[position + 1 : end]))
        )

    return matches_suffix(0, 0, [])


def is_accepted(templates, pattern_visits):
    results = [(negated, matches_template(*parts, pattern_visits)) for negated, *parts in templates]
    positive_results = [is_match for negated, is_match in results if not negated]
    return any(positive_results or [True]) and not any(
        is_match for negated, is_match in results if negated
    )


def generate_template(rng, negated=False):
    elements = rng.choices("aabc?***", k=rng.randint(1, 5))
    return "^" * negated + "".join(e + rng.choice("||,;;") for e in elements)[:-1]


def enumerate_timed_subpatterns(record, min_gap_s, max_gap_s, max_length):
    """Return every pattern in a `record` of (page, time) visits whose steps satisfy the gaps."""
    hits = [(visit_index, *hit) for visit_index, visit in enumerate(record) for hit in visit]
    return {
        tuple(tuple(hit[1] for hit in visit) for _, visit in groupby(subset, lambda hit: hit[0]))
        for length in range(1, max_length + 1)
        for subset in combinations(hits, length)
        if all(a[0] != b[0] or min_gap_s <= b[2] - a[2] <= max_gap_s for a, b in pairwise(subset))
    }
