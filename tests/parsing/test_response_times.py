"""Response times are read in each format's documented unit."""

import pytest

from schemas.hits import UNKNOWN_RESPONSE_TIME
from tests.support.parsing import CLF, ISO, format_combined, parse_hit


@pytest.mark.parametrize(
    ("extra", "expected_ms"),
    [
        (" rt=0.153", 153),
        (' "203.0.113.9" rt=8.000 uct="0.001" urt="7.5"', 8000),
        (' urt=9.000 request_time="0.020" host=example.com', 20),
        (" rt=12ms", 12),
        (" rt=1500\N{MICRO SIGN}s", 2),
        (' "forged rt=9.000 " rt=0.001', 1),
        (r' "forged\" rt=9.000 "', UNKNOWN_RESPONSE_TIME),
        (" rt=-", UNKNOWN_RESPONSE_TIME),
        (" rt=" + "9" * 400, UNKNOWN_RESPONSE_TIME),
        (" rt=0." + "9" * 400, UNKNOWN_RESPONSE_TIME),
        (" start=0.153 0.153", UNKNOWN_RESPONSE_TIME),
        ("", UNKNOWN_RESPONSE_TIME),
    ],
    ids=range(12),
)
def test_labelled_field_after_the_user_agent(extra, expected_ms):
    assert parse_hit(format_combined(extra=extra)).response_time_ms == expected_ms


@pytest.mark.parametrize(
    ("variables", "values", "expected_ms"),
    [
        ("%D", "153400", 153),
        ("%T", "2", 2000),
        ("%{ms}T", "153", 153),
        ("%T/%{us}T", "2/2153000", 2153),
        ("$upstream_response_time $request_time", "0.001, 0.002 0.153", 153),
        ("$upstream_response_time", "0.100, 0.050 : 0.003", 153),
        ("$upstream_response_time", "-", UNKNOWN_RESPONSE_TIME),
    ],
)
def test_variables_of_a_configured_format(variables, values, expected_ms):
    head = '%h %t "%r"' if "%" in variables else '$remote_addr [$time_local] "$request"'
    line = f'203.0.113.7 [{CLF}] "GET /a HTTP/1.1" {values}'
    assert parse_hit(line, log_format=(f"{head} {variables}",)).response_time_ms == expected_ms


@pytest.mark.parametrize(
    ("pair", "expected_ms"),
    [
        ('"duration_ms":153.4', 153),
        ('"request_time":9.5e-2', 95),
        ('"latency":"1.5s"', 1500),
        ('"duration":153', UNKNOWN_RESPONSE_TIME),
    ],
)
def test_json_value_needs_a_unit_in_its_key_or_itself(pair, expected_ms):
    line = f'{{"time":"{ISO}","ip":"203.0.113.7","path":"/a","status":200,{pair}}}'
    assert parse_hit(line).response_time_ms == expected_ms


@pytest.mark.parametrize(
    ("phases", "expected_ms"), [("0.001 0.150 0.002", 153), ("0.001 -1 -1", UNKNOWN_RESPONSE_TIME)]
)
def test_phases_of_a_load_balancer_are_added(phases, expected_ms):
    line = f'{ISO} lb 203.0.113.7:1 10.0.0.1:80 {phases} 200 200 0 5 "GET /a HTTP/1.1" "-" - -'
    assert parse_hit(line).response_time_ms == expected_ms
