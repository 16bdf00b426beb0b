"""`clicksift doctor`."""

import gzip

import pytest
from click.testing import CliRunner

from bench.formats import FORMATTERS, format_log, parse_requests
from clicksift.cli import app
from tests.support.commands import run_clicksift
from tests.support.traffic import make_line, make_visit, sort_by_time

PAGES = ["/", "/a", "/b"]
VISITOR_LINES = sort_by_time(
    [text for n in range(40) for text in make_visit(n * 30, PAGES, client=n, assets=True)],
)


@pytest.fixture
def run_doctor(tmp_path):
    def run_command(*texts, config=""):
        paths = [tmp_path / f"{index}.log" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else "".join(text).encode())
        (tmp_path / "settings.toml").write_text(config)
        arguments = ["doctor", *paths, "--config", tmp_path / "settings.toml"]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return " ".join(result.output.split()), result.exit_code

    return run_command


def convert_lines(name, lines=VISITOR_LINES):
    return format_log(name, parse_requests("".join(lines)))


def test_output_describes_the_log_without_private_data():
    unusual_lines = [
        make_line(1300, "/?q=secret", agent="GPTBot/1.0"),
        "\n",
        "198.18.0.9 \x1b[31m secret\n",
    ]
    output = " ".join(
        run_clicksift("doctor", "-", input="".join(VISITOR_LINES + unusual_lines)).stdout.split()
    )
    for expected in (
        "combined, 243 lines 2023-11-14 22:13 UTC to 2023-11-14 22:35 UTC",
        "shop.example: 40 sessions, 120 page views",
        "1 0.4% blank",
        "line 243, with letters and digits masked: 999.99.9.9 ?[99a aaaaaa",
        "AI crawlers among them 1 0.4% GPTBot",
    ):
        assert expected in output
    assert not any(private in output for private in ("198.18", "secret", "\x1b"))


def test_unreadable_files_do_not_stop_the_command(run_doctor):
    output, status = run_doctor(
        b"\0\1\2 a program", gzip.compress(convert_lines("CRI"))[:-30], b"", VISITOR_LINES
    )
    assert status == 1
    for expected in ("0.log is a binary", "1.log is damaged", "2.log: no requests", "40 sessions"):
        assert expected in output


def test_a_full_log_needs_no_change(run_doctor):
    full = [
        f'shop.example {text[:-1]} "uid={text.split()[0][7:]}x" rt=0.1\n' for text in VISITOR_LINES
    ]
    output, status = run_doctor(full)
    assert (output.endswith("For better results Nothing to change."), status) == (True, 0)


def test_a_common_log_is_given_a_better_format(run_doctor):
    output, _ = run_doctor([text.partition(" 512")[0] + " 512\n" for text in VISITOR_LINES])
    for advice in ("has a referrer", "has a user agent", "log_format clicksift", 'LogFormat "%v'):
        assert advice in output


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Envoy", "%REQ(REFERER)%"),
        ("ALB", "the servers behind it"),
        ("Traefik", "--accesslog.format=json"),
        ("HAProxy", "capture cookie"),
        ("HAProxy", "set `timezone`"),
        ("IIS", "cs(Cookie)"),
        ("nginx JSON", "$host"),
        ("Heroku", "--dyno router"),
        ("bunny.net", "masks addresses"),
        ("Fastly", "time.elapsed.usec"),
        ("Fluent Bit", "remove the parser"),
        ("Azure gateway", "the servers behind it"),
    ],
)
def test_the_advice_is_for_the_server_that_wrote_the_log(run_doctor, name, advice):
    output, _ = run_doctor(convert_lines(name))
    assert advice in output
    assert "log_format clicksift" not in output


def test_every_format_is_diagnosed(run_doctor):
    output, status = run_doctor(*(convert_lines(name, VISITOR_LINES[:4]) for name in FORMATTERS))
    assert (output.count(" UTC to "), status) == (len(FORMATTERS), 0)


def test_proxy_advice_comes_first(run_doctor):
    hidden = [f"162.158.0.{n % 9} {text.partition(' ')[2]}" for n, text in enumerate(VISITOR_LINES)]
    advice = run_doctor(convert_lines("Caddy", hidden))[0].partition("For better results")[2]
    assert advice.index("CDN") < advice.index("trusted_proxies static") < advice.index("cookie")


def test_origin_only_referrers_get_advice(run_doctor):
    truncated = [
        text.replace('example/a"', 'example/"').replace('example/b"', 'example/"')
        for text in VISITOR_LINES
    ]
    assert "Referrer-Policy" in run_doctor(truncated)[0]
    assert "Referrer-Policy" not in run_doctor(VISITOR_LINES)[0]


def test_advice_on_the_settings(run_doctor):
    assert "set `log_format`" in run_doctor(VISITOR_LINES + ["something else\n"] * 9)[0]
    config = "log_format = '$msec|$remote_addr|$request|$status'"
    assert "do not match `log_format`" in run_doctor(VISITOR_LINES, config=config)[0]


def test_cloudflare_log_without_a_subrequest_field_gets_advice(run_doctor):
    log = convert_lines("Cloudflare")
    assert "Workers" not in run_doctor(log)[0]
    assert "Workers" in run_doctor(log.replace(b',"WorkerSubrequest":false', b""))[0]


def test_log_without_a_client_address_gets_a_warning(run_doctor):
    log = convert_lines("nginx JSON")
    assert "no client address" not in run_doctor(log)[0]
    assert "no client address" in run_doctor(log.replace(b"remote_addr", b"other"))[0]


def test_many_files_of_a_directory_are_summarized(tmp_path):
    for start in range(0, len(VISITOR_LINES), 20):
        (tmp_path / f"{start}.log").write_text("".join(VISITOR_LINES[start : start + 20]))
    (tmp_path / "notes\x1b.txt").write_text("not a log\n")
    result = CliRunner().invoke(app, ["doctor", str(tmp_path)], catch_exceptions=False)
    output = " ".join(result.output.split())
    assert result.exit_code == 0
    assert "12 files: combined, 240 lines" in output
    assert "notes.txt is in an unknown format" in output
