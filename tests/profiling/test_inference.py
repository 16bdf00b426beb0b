"""Profile inference must recover the traits with which a synthetic site was generated."""

from operator import attrgetter

import pytest

from schemas.site_profile import NavigationModel, SiteProfile
from stream.core.reorder import sort_hits
from stream.profiling.inference import infer_profile
from tests.profiling.synthetic_site import PAGES, STYLESHEET, SiteTraits, generate_log
from tests.support.traffic import HOST, make_line, parse_hits

TIMEOUT_S = 1800
INITIAL_PROFILE = SiteProfile()


@pytest.fixture(params=range(3))
def seed(request):
    return request.param


def profile_site(seed, previous=INITIAL_PROFILE, **traits):
    """Return the inferred profile and the hits of a site with `traits`."""
    hits = sort_hits(parse_hits(generate_log(SiteTraits(**traits), seed)))
    return infer_profile(hits, previous, TIMEOUT_S, has_site_key=False), hits


def test_an_ordinary_site_has_no_special_traits(seed):
    profile, _ = profile_site(seed)
    assert profile.hosts == (HOST,)
    assert profile.referrers_logged and not profile.origin_only_referrers
    assert profile.cached_asset in (STYLESHEET, "/favicon.ico")
    assert profile.subresource_patterns == profile.displayed_paths == profile.beacon_paths == ()
    assert profile.proxy_address_hashes == ()
    assert profile.navigation.has_dwell_time
    assert profile.navigation.max_backtrack_depth > 1


@pytest.mark.parametrize(
    ("traits", "field", "expected"),
    [
        ({"logs_referrers": False}, "referrers_logged", False),
        ({"logs_referrers": False}, "hosts", ()),
        ({"is_origin_only": True}, "origin_only_referrers", True),
        ({"is_origin_only": True}, "hosts", (HOST,)),
        ({"is_intranet": True}, "proxy_address_hashes", ()),
        ({"embedded_path": "/counter/17"}, "subresource_patterns", ("/counter/0",)),
        ({"beacon_path": "/api/view"}, "beacon_paths", ("/api/view",)),
        ({"beacon_path": "/api/view", "is_origin_only": True}, "beacon_paths", ()),
        ({"polled_path": "/api/poll"}, "beacon_paths", ()),
        ({"polled_path": "/api/poll", "beacon_path": "/api/poll"}, "beacon_paths", ()),
        ({"form_path": "/send"}, "displayed_paths", ()),
        ({"form_path": "/send", "is_form_result_displayed": True}, "displayed_paths", ("/send",)),
        ({"dwell_s": (1, 2)}, "navigation.has_dwell_time", False),
        ({"dwell_s": (1, 2)}, "subresource_patterns", ()),
        ({"same_link_rate": 0.4}, "navigation.repeat_is_click", True),
        ({"same_link_rate": 0.4}, "navigation.revalidation_is_click", False),
        (
            {"same_link_rate": 0.4, "revalidates_pages": True},
            "navigation.revalidation_is_click",
            True,
        ),
        (
            {"reload_rate": 0.3, "revalidates_pages": True},
            "navigation.revalidation_is_click",
            False,
        ),
        ({"reload_rate": 0.3}, "navigation.repeat_is_click", False),
        ({"is_back_cached": False}, "navigation.max_backtrack_depth", 1),
        ({"is_back_cached": False}, "navigation.earlier_repeat_is_click", False),
    ],
    ids=str,
)
def test_a_trait_is_recovered(seed, traits, field, expected):
    profile, _ = profile_site(seed, **traits)
    assert attrgetter(field)(profile) == expected


def test_an_uncached_stylesheet_is_not_the_cached_asset(seed):
    profile, _ = profile_site(seed, is_stylesheet_cached=False)
    assert profile.cached_asset != STYLESHEET


def test_a_search_engine_is_never_the_sites_host():
    lines = [make_line(60 * n, f"/{n}", "https://www.google.com/") for n in range(10)]
    hits = sort_hits(parse_hits(lines))
    assert infer_profile(hits, INITIAL_PROFILE, TIMEOUT_S, has_site_key=False).hosts == ()


def test_every_link_of_a_site_without_reloads_is_popular(seed):
    profile, hits = profile_site(seed, reload_rate=0)
    links = set(zip(hits.decode_column("referrer_page"), hits.decode_column("target"), strict=True))
    assert profile.navigation.popular_links
    for page, targets in profile.navigation.popular_links.items():
        assert set(targets) == {target for target in PAGES if (page, target) in links}


def test_no_link_is_popular_if_reloads_outnumber_second_clicks(seed):
    profile, _ = profile_site(seed, reload_rate=0.3, visitor_count=400)
    assert set(profile.navigation.popular_links.values()) == {()}


@pytest.mark.parametrize(
    ("address", "logs_user_agents"),
    [("10.0.0.1", True), ("203.0.113.9", True), ("10.0.0.1", False)],
)
def test_a_reverse_proxy_is_detected(seed, address, logs_user_agents):
    profile, hits = profile_site(seed, proxy_address=address, logs_user_agents=logs_user_agents)
    assert profile.proxy_address_hashes == tuple(set(hits.rows["address_hash"].tolist()))


def test_a_swarm_does_not_hide_that_referrers_are_logged(seed):
    profile, _ = profile_site(seed, bot_count=1500)
    assert profile.referrers_logged
    assert profile.hosts == (HOST,)


def test_a_tiny_sample_keeps_the_previous_values(seed):
    previous = SiteProfile(
        hosts=(HOST, "alias.example"),
        referrers_logged=True,
        cached_asset="/old.css",
        subresource_patterns=("/counter/0",),
        displayed_paths=("/send",),
        beacon_paths=("/api/view",),
        navigation=NavigationModel(repeat_is_click=True, max_backtrack_depth=3),
        proxy_address_hashes=(7,),
    )
    assert profile_site(seed, previous, visitor_count=2)[0] == previous


def test_contradicting_traffic_removes_previous_values(seed):
    previous = SiteProfile(
        origin_only_referrers=True,
        subresource_patterns=("/a",),
        beacon_paths=("/api/poll",),
        proxy_address_hashes=(7,),
    )
    profile, _ = profile_site(seed, previous, polled_path="/api/poll")
    assert not profile.origin_only_referrers
    assert profile.subresource_patterns == profile.beacon_paths == ()
    assert profile.proxy_address_hashes == ()
