import pytest

from stream.parsing.enrichment.asset_versions import split_version
from tests.support.traffic import make_line, parse_hits


def parse_targets(*urls):
    return parse_hits([make_line(0, url) for url in urls]).decode_column("target")


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("/js/main.3c439222.chunk.js", "/js/main.6b1e07aa.chunk.js", "/js/main.{version}.chunk.js"),
        ("/assets/index-BxK3a9Zq.js", "/assets/index-D_wq-Tzu.js", "/assets/index-{version}.js"),
        ("/main-5INURTSO.js", "/main-QXZKWHRT.js", "/main-{version}.js"),
        (f"/app-{'3f' * 32}.css", f"/app-{'4e' * 32}.css", "/app-{version}.css"),
        ("/static/version1700/a.js", "/static/version1800/a.js", "/static/{version}/a.js"),
        ("/jquery-3.6.0.min.js", "/jquery-3.7.1.min.js", "/jquery-{version}.min.js"),
        ("/style.css?ver=6.4.2", "/style.css?ver=6.5", "/style.css"),
        ("/app.js?x=1&v=41&y=2", "/app.js?x=1&v=42&y=2", "/app.js"),
    ],
)
def test_two_versions_have_different_targets_and_one_name(old, new, name):
    targets = parse_targets(old, new)
    assert targets[0] != targets[1]
    assert list(map(split_version, targets)) == [(name, True)] * 2


@pytest.mark.parametrize(
    "url", ["/app.js", "/js/checkout.js", "/js/Carousel.js", "/select2.min.js", "/app.js?_=170000"]
)
def test_names_without_a_version(url):
    assert split_version(*parse_targets(url)) == (url.partition("?")[0], False)


def test_only_scripts_and_stylesheets_are_marked():
    assert parse_targets("/logo.png?v=2", "/watch?v=2") == ["/logo.png", "/watch"]
