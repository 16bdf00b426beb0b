"""Tests of the crawler against loopback servers that record their requests."""

import gzip
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from click.testing import CliRunner

from clicksift.cli import app
from clicksift.commands import crawl as command
from clicksift.config import read_site_map
from schemas.errors import UserError
from schemas.sitemap import get_words
from tests.support import thesis

pytest.importorskip("selectolax")

from yarl import URL

from agents.crawler import web
from agents.crawler.robots import RobotsRules
from agents.crawler.urls import CrawlScope


@contextmanager
def serve_pages(pages):
    """Serve `pages`, which maps a path to its HTML or to (status, headers, body).

    Yield the base URL and the list of requested paths.
    """
    requests = []

    class RecordingPageHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.command} {self.path}".removeprefix("GET "))
            page = pages.get(self.path, (404, {}, b""))
            status, headers, body = (200, {}, page.encode()) if isinstance(page, str) else page
            self.send_response(status)
            for name, value in ({"Content-Type": "text/html"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), RecordingPageHandler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@pytest.fixture
def run_crawl(tmp_path):
    def invoke_command(source, *flags):
        arguments = ["crawl", str(source), "--out", str(tmp_path / "map.json"), "--rate", "1000"]
        invoke_command.stdout = (
            CliRunner().invoke(app, [*arguments, *flags], catch_exceptions=False).stdout
        )
        return read_site_map(tmp_path / "map.json")

    return invoke_command


def make_links(*targets):
    return "".join(f'<a href="{target}">link</a>' for target in targets)


def make_redirect(destination):
    return 302, {"Location": destination}, b""


def get_link_targets(entries):
    return [(link.type, link.loads) for link in entries if link.loads]


def test_links_forms_and_text(run_crawl):
    home = """<title>Caf&eacute;</title><script>var hidden</script><nav>menu</nav>
        <p>Fresh <b>bread</b> 42</p>
        <form method=POST action=/order></form><form action=/find></form>
        <a href=/private rel=nofollow>x</a>"""
    home += make_links("a/index.html#top", "/old", "/a/?utm=1", "/x.png", "mailto:a@b", "http://[")
    latin = 200, {"Content-Type": "text/html; charset=latin-1"}, "<p>crème".encode("latin-1")
    pages = {
        "/": home,
        "/a/index.html": '<base href="/b/">' + make_links("c"),
        "/old": make_redirect("/new"),
    }
    with serve_pages(pages | {"/new": latin}) as (url, requests):
        site_map = run_crawl(url)
    assert requests == ["/robots.txt", "/", "/a/index.html", "/old", "/new", "/b/c"]
    assert get_link_targets(site_map["/"]) == [
        ("post", {"top": "/order"}),
        *(("get", {"top": page}) for page in ("/find", "/private", "/a/", "/new")),
    ]
    assert get_words(site_map["/"]) == ["café", "fresh", "bread"]
    assert get_words(site_map["/new"]) == ["crème"]
    assert "1 returned status 404" in run_crawl.stdout


def test_redirects_stay_on_the_site_and_obey_robots_txt(run_crawl):
    with serve_pages({"/": "elsewhere"}) as (other, other_requests):
        pages = {
            "/robots.txt": "User-agent: *\nDisallow: /secret",
            "/": make_links(other, "/out", "/indirect", "/secret/1", "/loop")
            + f'<iframe src="{other}">',
            "/out": make_redirect(other),
            "/indirect": make_redirect("/secret/2"),
            "/loop": make_redirect("/loop"),
        }
        with serve_pages(pages) as (url, requests):
            assert list(run_crawl(url)) == ["/"]
            assert set(requests) == {"/robots.txt", "/", "/out", "/indirect", "/loop"}
            assert requests.count("/loop") == web.MAX_REDIRECTS + 1
    assert not other_requests


def test_robots_txt_may_redirect_to_another_host_whose_rules_then_apply(run_crawl):
    other_pages = {
        "/robots.txt": make_redirect("/rules.txt"),
        "/rules.txt": "User-agent: *\nDisallow: /secret",
    }
    with serve_pages(other_pages) as (other, other_requests):
        pages = {
            "/robots.txt": make_redirect(other + "/robots.txt"),
            "/": make_links("/secret", "/public", other + "/page"),
            "/public": "text",
        }
        with serve_pages(pages) as (url, requests):
            assert list(run_crawl(url)) == ["/", "/public"]
    assert requests == ["/robots.txt", "/", "/public"]
    assert other_requests == ["/robots.txt", "/rules.txt"]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (make_redirect("/robots.txt"), "redirected more than 5 times"),
        (make_redirect("mailto:a@b"), "redirected to an invalid URL"),
        ((503, {}, b""), "could not be read .returned status 503"),
        ("User-agent: *\nCrawl-delay: 121", "Crawl-delay 121"),
    ],
)
def test_an_unusable_robots_txt_allows_no_page(run_crawl, response, message):
    with (
        serve_pages({"/robots.txt": response, "/": "text"}) as (url, requests),
        pytest.raises(UserError, match=message),
    ):
        run_crawl(url)
    assert set(requests) == {"/robots.txt"}


def test_scope_accepts_only_urls_of_the_site():
    base = URL("http://shop.example/a/")
    scope = CrawlScope.from_url(base)
    assert (
        str(scope.resolve_reference(base, "https://u:p@WWW.shop.example/b"))
        == "https://www.shop.example/b"
    )
    for address in (
        "//other.example",
        "\\\\other.example",
        "http://shop.example.other.example/",
        "http://shop.example@other.example/",
        "http://shop.example:8080/",
        "ftp://shop.example/",
    ):
        assert scope.resolve_reference(base, address) is None


def test_robots_rules():
    robots = RobotsRules(
        "User-agent: *\nDisallow: /\n\nUser-agent: other\nUser-agent: Clicksift/1 # us\n"
        "Disallow: /a\nAllow: /a/open\nDisallow: /*.php$\nDisallow: /%7Eb\nDisallow:\n"
        "Crawl-delay: 2"
    )
    allowed = ["/", "/a/open/1", "/x.php?y"]
    for path in [*allowed, "/a/1", "/x.php", "/~b"]:
        assert robots.is_allowed(URL(f"http://shop.example{path}")) == (path in allowed), path
    assert robots.crawl_delay_s == 2


def test_limits_on_pages_size_and_rate(run_crawl, monkeypatch):
    delays, sleep = [], web.asyncio.sleep
    monkeypatch.setattr(web.asyncio, "sleep", lambda seconds: sleep(delays.append(seconds) or 0))
    large = gzip.compress(
        (make_links("/1", "/2", "/3") + " " * 50_000 + make_links("/late")).encode()
    )
    pages = {"/": (200, {"Content-Encoding": "gzip"}, large), "/1": "one", "/2": "two"}
    with serve_pages(pages) as (url, requests):
        site_map = run_crawl(url, "--max-pages", "3", "--max-kb", "10", "--rate", "0.02")
        assert requests == ["/robots.txt", "/", "/1", "/2"]
        assert len(get_link_targets(site_map["/"])) == 3
        assert "1 beyond --max-pages" in run_crawl.stdout
        pages["/robots.txt"] = "User-agent: *\nCrawl-delay: 100"
        run_crawl(url, "--max-pages", "1")
    assert [round(delay / 50) for delay in delays if delay] == [1, 1, 1, 2]


def test_the_crawl_stops_after_consecutive_failures(run_crawl):
    pages = {f"/{n}": (503, {}, b"") for n in range(30)}
    with serve_pages(pages | {"/": make_links(*pages)}) as (url, requests):
        run_crawl(url)
    assert len(requests) == 2 + web.MAX_CONSECUTIVE_FAILURES


def test_a_directory_with_frames_gives_the_thesis_site_map(run_crawl, tmp_path):
    """HTML cannot load two frames with one link, so such links are omitted."""
    (site := tmp_path / "site").mkdir()
    expected_links = {
        file: [link for link in entries if len(link["loads"]) == 1 or link["type"] == "frame"]
        for file, entries in thesis.build_site_map().items()
    }
    for file, entries in expected_links.items():
        tags = [
            f'<frame name="{area}" src="{destination}">'
            if link["type"] == "frame"
            else f'<a href="{destination[1:]}" target="{area.replace("top", "_top")}">x</a>'
            for link in entries
            for area, destination in link["loads"].items()
        ]
        (site / file[1:]).write_text("<frameset>" * (file == "/index.html") + "".join(tags))
    (tmp_path / "expected.json").write_text(json.dumps(expected_links))
    expected = read_site_map(tmp_path / "expected.json")
    assert {p: get_link_targets(e) for p, e in run_crawl(site).items()} == {
        p: get_link_targets(e) for p, e in expected.items()
    }
    (site / "B.html").write_text(make_links("E.html"))
    assert get_link_targets(run_crawl(site)["/B.html"]) == [("get", {"main": "/E.html"})]


def test_a_directory_names_pages_as_its_links_do(run_crawl, tmp_path):
    (site := tmp_path / "site" / "docs").mkdir(parents=True)
    (site / "index.html").write_text(
        make_links("/cart", "/docs", "https://www.shop.example/a b.html")
    )
    for name in ("cart.html", "a b.html", "../outside.html"):
        (site.parent / name).write_bytes(b"\xff\x00<p>text")
    (site / "leak.html").symlink_to(tmp_path / "outside.html")
    site_map = run_crawl(site.parent, "--site", "shop.example")
    assert list(site_map) == ["/a%20b.html", "/cart", "/docs/"]
    assert [destination["top"] for _, destination in get_link_targets(site_map["/docs/"])] == [
        "/cart",
        "/a%20b.html",
    ]


def test_bad_input_gets_one_message(run_crawl, tmp_path, monkeypatch):
    with serve_pages({"/robots.txt": "User-agent: *\nDisallow: /no"}) as (url, _):
        for arguments, message in (
            ([url], "returned status 404"),
            ([url + "/no"], "forbidden by robots.txt"),
            ([url, "--rate", "nan"], "--rate must be between"),
            ([url, "--out", str(tmp_path / "no" / "map.json")], "cannot write"),
            ([tmp_path / "missing"], "neither a directory nor a URL"),
            ([tmp_path], "contains no HTML file"),
        ):
            with pytest.raises(UserError, match=message):
                run_crawl(*arguments)
    monkeypatch.setattr(command, "find_spec", lambda module: None)
    with pytest.raises(UserError, match=r"install clicksift\[crawl\]"):
        run_crawl(tmp_path)
