"""Public samples of formats, real logs and labelled agents. They are skipped when absent."""

import json
from datetime import datetime

from agents.files import open_input
from schemas.settings.pipeline import Settings
from stream.parsing.enrichment.asset_versions import remove_version_mark
from stream.parsing.enrichment.tokens import ENCRYPTED_TOKEN_PREFIX
from stream.parsing.enrichment.urls import (
    build_page_name,
    normalize_host,
    normalize_path,
    split_url,
)
from stream.parsing.enrichment.user_agents import parse_user_agent
from stream.parsing.parser import LogParser
from tests.support.parsing import ParsedLog, format_combined


def read_lines(path):
    with open_input(str(path)) as reader:
        return reader.read().splitlines()


def test_every_sample_of_a_format_is_read(shared_data):
    paths = [path for path in shared_data.glob("formats/*/*") if path.suffix != ".json"]
    assert len(paths) > 30
    for path in paths:
        parsed = ParsedLog(*read_lines(path))
        assert parsed.source.first_time and "unparsed" not in parsed.outcomes, path


def flatten_record(record, prefix=""):
    for key, value in record.items():
        yield from (
            flatten_record(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else [(prefix + key, value)]
        )


def get_by_suffix(record, *suffixes):
    return next(
        (value for suffix in suffixes for key, value in record.items() if key.endswith(suffix)),
        None,
    )


def pair_hits_with_expected(path):
    """Pair each hit with its expected record in `path`. Some files cover only some of the lines."""
    expected = json.loads(path.read_text())
    records = expected["expected"] if isinstance(expected, dict) else expected
    records = [dict(flatten_record(record)) for record in records]
    lines = read_lines(path.with_name(path.name.removesuffix("-expected.json")))
    if "event.original" in records[0]:
        originals = [record["event.original"].splitlines()[0].encode() for record in records]
        assert set(originals) <= set(lines)
        lines = originals
    # Configuring the hosts keeps the error hits of a host that has no successful response.
    hosts = {
        normalize_host(get_by_suffix(record, "destination.domain", "url.domain") or "")
        for record in records
    }
    site = tuple(filter(None, hosts | {hit.site for hit in ParsedLog(*lines).hits})) or (
        "a.example",
    )
    return zip(ParsedLog(*lines, keep_robots=True, site=(site,)).hits, records, strict=True)


def test_samples_agree_with_their_expected_results(shared_data):
    paths = shared_data.glob("formats/*/*-expected.json")
    pairs = [pair for path in paths for pair in pair_hits_with_expected(path)]
    assert len(pairs) > 50
    for parsed, record in pairs:
        assert parsed.event_time == int(datetime.fromisoformat(record["@timestamp"]).timestamp())
        assert parsed.status == int(get_by_suffix(record, "status_code", "response_code") or 200)
        request = get_by_suffix(record, "raw_request_line")
        if url := get_by_suffix(record, "url.original", "access.url") or (
            request and request.split()[1]
        ):
            target = split_url(url.encode())[1].partition(b"?")[0]
            page = remove_version_mark(parsed.page)
            assert ENCRYPTED_TOKEN_PREFIX in page or page == build_page_name(normalize_path(target))
        referrer = get_by_suffix(record, "referrer") or ""
        assert parsed.referrer.partition("/")[0] == split_url(referrer.encode())[0]
        # Elastic takes a list's first public address, which its sender can forge. And it takes
        # the first of two addresses for the server's, where Clicksift sees a forwarded client.
        if (
            len(get_by_suffix(record, "remote_ip_list") or "") < 2
            and "destination.ip" not in record
        ):
            address = get_by_suffix(record, "source.address", "source.ip", "remote_ip", "client.ip")
            agent = get_by_suffix(record, "user_agent.original") or ""
            agents = (agent or "-", agent.replace("+", " "))
            lines = [format_combined(head=f"{address} - -", agent=agent) for agent in agents]
            assert parsed.client in [hit.client for hit in ParsedLog(*lines, keep_robots=True).hits]


def test_real_logs_are_read_but_for_one_cut_line(shared_data):
    parser = LogParser(Settings(), b"key")
    for path in shared_data.glob("logs/*"):
        parser.process(path.name, path.name, b"\n".join([*read_lines(path), b""]))
    unparsed = {name: source.unparsed_count for name, source in parser.sources.items()}
    assert {name: lines for name, lines in unparsed.items() if lines} == {"shuffled-2015.log.gz": 1}


def test_labelled_agents(shared_data):
    def measure_robot_share(name):
        agents = read_lines(shared_data / "agents" / name)
        return sum(bool(parse_user_agent(agent).robot) for agent in agents) / len(agents)

    assert measure_robot_share("robots.txt") > 0.88
    assert measure_robot_share("browsers.txt") < 0.01
