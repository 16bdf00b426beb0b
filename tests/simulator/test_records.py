from statistics import mean, variance

import pytest

from clicksift.simulator import SyntheticRecords


def parse_record(line):
    assert line.endswith(" -1 -2\n")
    return [list(map(int, visit.split())) for visit in line.split("-1")[:-1]]


def is_subsequence(part, visit):
    remaining = iter(visit)
    return all(page in remaining for page in part)


def contains_navigation(record, navigation):
    remaining_visits = iter(record)
    return all(
        any(is_subsequence(part, visit) for visit in remaining_visits) for part in navigation
    )


@pytest.mark.parametrize(("visits", "length"), [(5, 2), (10, 4)])
def test_records_have_the_requested_means_and_contain_the_planted_navigations(visits, length):
    generator = SyntheticRecords(2000, visits, length, seed=1)
    records = [parse_record(line) for line in generator.generate_lines()]
    assert len(records) == 2000
    assert mean(map(len, records)) == pytest.approx(visits, rel=0.04)
    assert variance(map(len, records)) == pytest.approx(visits - 1, rel=0.12)
    every_visit = [visit for record in records for visit in record]
    assert mean(map(len, every_visit)) == pytest.approx(length, rel=0.04)
    assert {page for visit in every_visit for page in visit} == set(range(1, 101))
    assert mean(sum(map(len, n.visits)) for n in generator.navigations) == pytest.approx(5, abs=1)
    assert sum(navigation.planted for navigation in generator.navigations) > 400
    for navigation in generator.navigations[:5]:
        assert sum(contains_navigation(r, navigation.visits) for r in records) >= navigation.planted
