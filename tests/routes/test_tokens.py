"""Secrets in paths reach no result and no stored state, while public pages keep their names."""

import re
import uuid
from base64 import b32encode, urlsafe_b64encode
from random import Random
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from urllib.parse import quote

import pytest

from schemas.settings.pipeline import Settings
from stream.core.cipher import Cipher
from stream.parsing.enrichment.randomness import score_name_likelihood
from stream.parsing.enrichment.tokens import TokenEncryptor
from stream.pipeline.embedded import EmbeddedPipeline
from stream.routes import token_filter
from tests.contract.test_stage_contract import PipelineRun
from tests.distributed.test_tasks import assert_matches_embedded, run_backfill, split_across_servers
from tests.support.commands import run_clicksift
from tests.support.kafka.in_memory_broker import InMemoryBroker
from tests.support.traffic import CollectingSink, make_line, make_visit, simulate_log

CYRILLIC = "".join(map(chr, range(0x430, 0x450)))


def draw_text(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


TOKEN_KINDS = {
    "/share/{}": lambda rng: draw_text(rng, ascii_letters + digits, 16),
    "/d/{}/view": lambda rng: b32encode(rng.randbytes(10)).decode(),
    "/n/{}": lambda rng: draw_text(rng, ascii_letters + digits + "-_", 21),
    "/reset/{}": lambda rng: draw_text(rng, ascii_lowercase, 10),
    "/go/{}": lambda rng: draw_text(rng, ascii_lowercase, 16),
    "/login/otp/{}": lambda rng: str(rng.randrange(10**5, 10**6)),
    "/password_reset_confirm/{}": lambda rng: str(rng.randrange(10**5, 10**6)),
    "/to/{}@почта.рф": lambda rng: draw_text(rng, CYRILLIC, 9),
    "/welcome%3Ftoken%3D{}": lambda rng: draw_text(rng, ascii_lowercase, 8),
    "/order/{}": lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "/file/{}.html": lambda rng: urlsafe_b64encode(rng.randbytes(12)).decode(),
    "/k/{}": lambda rng: rng.randbytes(6).hex(),
}


def make_lines(visits, interval_s=5):
    """Return the log lines of `visits`, each a list of paths from a new client, in time order."""
    lines = [
        (index * interval_s + step, line.encode())
        for index, paths in enumerate(visits)
        for step, line in enumerate(
            make_visit(index * interval_s, paths, client=index, interval_s=1)
        )
    ]
    return [line for _, line in sorted(lines)]


def analyze_pages(visits):
    """Return the page names of the sessions of `visits`."""
    pipeline = EmbeddedPipeline(Settings(), b"key", sink := CollectingSink(), live=False)
    pipeline.process(pipeline.parser.process("1", "log", b"".join(make_lines(visits))), 0)
    pipeline.finish_input()
    return [[view.page for view in session.views] for session in sink.sessions]


def dump_state(run):
    run.save_state()
    return b" ".join(
        key + value for store in run.stores.values() for (_, key), value in store.entries.items()
    )


def test_no_single_use_token_reaches_a_result_or_the_stored_state():
    rng = Random(0)
    secrets = [(path, draw(rng)) for _ in range(1000) for path, draw in TOKEN_KINDS.items()]
    visits = [[quote(path.format(token)), "/"][:: rng.choice([1, -1])] for path, token in secrets]
    lines, run, stored = make_lines(visits), PipelineRun(), []
    size = len(lines) // 4 + 1
    for start in (0, *range(300, len(lines), size)):
        run.process_lines(lines[start : start + size if start else 300])
        stored.append(dump_state(run))
    results = run.finish_and_get_results()
    assert len(results["sessions"]) == len(visits)
    pages = {view.page for session in results["sessions"] for view in session.views}
    assert len(pages) == len(TOKEN_KINDS) + 1
    # A stored string is followed by arbitrary bytes, so only the start of a token is compared.
    prefixes = {token[:6] for _, token in secrets}
    text = repr(results) + b" ".join(stored).decode(errors="replace")
    assert not prefixes.intersection(re.findall(r"(?:/|%3D)([\w-]{6})", text))


def test_a_link_keeps_its_name_from_its_third_visitor_while_its_siblings_are_masked():
    rng = Random(1)
    shared, *others = (f"/share/{TOKEN_KINDS['/share/{}'](rng)}" for _ in range(301))
    visits = [[path] for other in others for path in (other, shared)]
    pages = [page for (page,) in analyze_pages(visits)]
    assert set(pages) == {"/share/{id}", shared}
    assert pages.count(shared) >= len(others) - 2


@pytest.mark.parametrize(
    ("draw_code", "min_fraction"),
    [
        (lambda rng: f"oak-desk-{rng.randrange(10**5)}", 1),
        (lambda rng: str(rng.randrange(10**8)), 1),
        (lambda rng: f"samsung-galaxy-a{rng.randrange(99)}-{rng.randrange(999)}gb", 1),
        (lambda rng: "B0" + draw_text(rng, ascii_uppercase + digits, 8), 0.95),
        (lambda rng: draw_text(rng, ascii_letters + digits + "-_", 11), 0.95),
    ],
)
def test_the_pages_of_a_catalog_keep_their_names_even_with_one_visitor(draw_code, min_fraction):
    rng = Random(2)
    catalog = [f"/p/{draw_code(rng)}" for _ in range(5000)]
    paths = rng.choices(catalog, [1 / rank for rank in range(1, 5001)], k=4000)
    pages = [page for _, page in analyze_pages([["/", path] for path in paths])]
    assert sum(map(str.__eq__, pages, paths)) >= min_fraction * len(paths)


def test_neither_batching_nor_restarts_nor_eviction_reveal_more(monkeypatch):
    monkeypatch.setattr(token_filter, "MAX_VALUES", 60)
    rng = Random(3)
    paths = [
        f"/{rng.choice('ab')}/{draw_text(rng, ascii_letters + digits, 12)}" for _ in range(200)
    ]
    visits = [rng.choices(paths, [1 / rank for rank in range(1, 201)], k=2) for _ in range(600)]
    lines, whole, split = make_lines(visits, 30), PipelineRun(), PipelineRun()
    whole.process_lines(lines)
    for start in range(0, len(lines), size := len(lines) // 23):
        split.process_lines(lines[start : start + size])
        split.restart_from_state()
    assert split.finish_and_get_results() == whole.finish_and_get_results()


def test_foreign_referrers_are_not_in_the_stored_state():
    referrers = ["https://intranet.example.org/people/jo/salary", "http://203.0.113.99/x"]
    lines = make_lines([["/", "/a"]] * 900)
    lines = [
        line.replace(b'512 "-"', b'512 "%b"' % referrers[index // 2 % 2].encode())
        for index, line in enumerate(lines)
    ]
    assert all(any(referrer.encode() in line for line in lines) for referrer in referrers)
    run = PipelineRun()
    for start in range(0, len(lines), size := len(lines) // 5):
        run.process_lines(lines[start : start + size])
        assert not re.search(rb"salary|203\.0\.113\.99", dump_state(run))


@pytest.mark.parametrize(
    "alphabet", [ascii_lowercase, ascii_uppercase + digits, ascii_letters + digits]
)
def test_random_text_reaches_a_score_no_more_often_than_its_bound(alphabet):
    rng = Random(4)
    scores = [score_name_likelihood(draw_text(rng, alphabet, 8)) for _ in range(4000)]
    assert sum(score >= 4 for score in scores) < len(scores) * 2**-4


@pytest.mark.parametrize(
    "page", ["/administrator", "/internationalization", "/notifications", "/app.3f2a9c1b.js"]
)
def test_a_long_word_or_a_script_is_not_encrypted(page):
    assert TokenEncryptor(Cipher(b"key")).encrypt_tokens(page) == page


def test_a_forged_token_is_masked():
    assert analyze_pages([["/a/{~0}"], ["/b/{~123456789}"]]) == [["/a/{id}"], ["/b/{id}"]]


def test_kafka_gives_the_pages_and_routes_of_the_embedded_pipeline():
    log = simulate_log(hours=5, rate=150).replace(b"/product/", b"/product/Zq7XkW3")
    logs, broker = split_across_servers(log), InMemoryBroker(3, seed=1, crash_probability=0.02)
    run_backfill(broker, *logs)
    sessions = assert_matches_embedded(broker, logs).sessions
    views = [view for session in sessions for view in session.views if "/product/" in view.page]
    assert views[0].page == "/product/{id}"
    assert "Zq7XkW3" in views[-1].page
    assert views[-1].route == "/product/{id}"


def test_the_commands_write_no_token_of_a_robot_an_error_or_an_action(tmp_path):
    rng, lines, tokens = Random(5), [], []
    requests = [
        {},
        {"status": 404},
        {"status": 500},
        {"method": "POST"},
        {"agent": "Googlebot"},
    ]
    for index, options in enumerate(requests * 40):
        tokens.append(token := TOKEN_KINDS["/share/{}"](rng))
        lines += make_visit(30 * index, ["/", "/a"], client=index, interval_s=1, assets=True)
        lines.append(make_line(30 * index + 5, f"/share/{token}", "/a", client=index, **options))
    (log := tmp_path / "access.log").write_text("".join(lines))
    run_clicksift("analyze", log, "--out", tmp_path / "analyzed")
    run_clicksift("watch", log, "--once", "--state", tmp_path / "state")
    run_clicksift("export", "--state", tmp_path / "state", "--out", tmp_path / "exported")
    data = b"".join(path.read_bytes() for path in tmp_path.glob("*/*"))
    assert b"/share/{id}" in data
    assert [token for token in tokens if token.encode() in data] == []
    assert b"{~" not in b"".join(path.read_bytes() for path in tmp_path.glob("*ed/*.json*"))
