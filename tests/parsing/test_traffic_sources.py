"""Channels, sources, campaigns and browser versions, from log lines to sessions."""

import pytest

from schemas.settings.analysis import AnalysisSettings
from stream.parsing.enrichment.user_agents import parse_user_agent
from tests.support.traffic import HOST, make_line, run_pipeline


def get_segments(lines, **settings):
    return [
        session.segment for session in run_pipeline(lines, site=((HOST,),), **settings).sessions
    ]


@pytest.mark.parametrize(
    ("query", "referrer", "expected"),
    [
        ("", "-", ("direct", "direct", "")),
        ("", "https://www.google.co.uk/", ("search", "google.com", "")),
        ("", "https://www.google.de/", ("search", "google.com", "")),
        ("", "android-app://com.google.android.gm/", ("email", "mail.google.com", "")),
        ("", "https://docs.google.com/", ("referral", "docs.google.com", "")),
        ("", "https://gemini.google.com/", ("ai", "gemini.google.com", "")),
        ("", "https://l.facebook.com/", ("social", "facebook.com", "")),
        ("", "https://notfacebook.com/", ("referral", "notfacebook.com", "")),
        ("?utm_source=chatgpt.com", "-", ("ai", "chatgpt.com", "")),
        (
            "?UTM_Source=News&utm_medium=E-Mail&utm_campaign=May+sale",
            "-",
            ("email", "news", "May sale"),
        ),
        ("?utm_source=ig&utm_medium=paid_social&fbclid=x", "-", ("paid", "ig", "")),
        ("?utm_source=partner", "-", ("referral", "partner", "")),
        ("?utm_campaign=a", "https://www.bing.com/", ("search", "bing.com", "a")),
        ("?x=1&gclid=Cj0KCQ", "-", ("paid", "google.com", "")),
        ("?gclid=Cj0KCQ", "https://www.youtube.com/", ("paid", "youtube.com", "")),
        ("?fbclid=IwAR", "-", ("social", "facebook.com", "")),
        ("?utm_campaign=ann%40example.com&utm_medium=email", "-", ("email", "direct", "{email}")),
        ("?utm_source=&utm_term=private", "-", ("direct", "direct", "")),
    ],
)
def test_the_arrival_gives_the_channel_source_and_campaign(query, referrer, expected):
    (segment,) = get_segments([make_line(0, f"/{query}", referrer), make_line(9, "/a", "/")])
    assert (segment.channel, segment.source, segment.campaign) == expected
    assert segment.entry == "/"


def test_tags_survive_a_redirect_that_drops_them():
    lines = [make_line(0, "/?utm_medium=cpc&utm_campaign=a", status=302), make_line(1, "/en")]
    (segment,) = get_segments(lines)
    assert (segment.channel, segment.campaign, segment.entry) == ("paid", "a", "/en")


def test_the_campaign_key_is_configurable_and_never_part_of_a_page():
    analysis = AnalysisSettings(campaign_key="cmp")
    (segment,) = get_segments([make_line(0, "/?cmp=b")], analysis=analysis, page_keys=("cmp",))
    assert (segment.campaign, segment.entry) == ("b", "/")


@pytest.mark.parametrize(
    ("products", "expected"),
    [
        ("Version/26.1 Mobile/15E148 Safari/604.1", "Safari 26"),
        ("Chrome/141.0.0.0 Safari/537.36 Edg/140.0.1", "Edge 140"),
        ("Version/4.0 Chrome/139.0 Mobile Safari/537.36", "Chrome 139"),
        ("Gecko/20100101 Firefox/99999999", "Firefox"),
        ("Mobile/15E148", "other"),
    ],
)
def test_the_browser_version_is_the_major_version_of_the_browsers_own_product(products, expected):
    assert parse_user_agent(f"Mozilla/5.0 (X) {products}".encode()).browser_version == expected
