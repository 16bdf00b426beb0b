"""The devices, browsers and traffic sources of simulated visitors, with their baseline shares."""

import re
from typing import NamedTuple

from clicksift.simulator.site import (
    SimulatedPage,
    SimulatedSite,
    WeightedChoice,
    assign_zipf_weights,
)


class SimulatedBrowser(NamedTuple):
    name: str
    agent: str
    version: str
    """The name and the major version, as ``Chrome 133``."""


class SimulatedDevice(NamedTuple):
    name: str
    share: float
    office_hours_effect: float
    """The relative change of `share` in office hours. Negative if it shrinks."""
    exit_factor: float
    """Multiplies the exit probability of each page."""
    is_handheld: bool
    browsers: WeightedChoice[SimulatedBrowser]


class SimulatedSource(NamedTuple):
    name: str
    share: float
    office_hours_effect: float
    exit_factor: float
    hosts: WeightedChoice[str]
    """The referring hosts. The empty string means no referrer."""
    channel: str
    query: str = ""
    """The query of its entry requests."""
    campaign: str | None = None
    landing: SimulatedPage | None = None
    """The entry page of all its visits, if there is only one."""
    bounce_rate: float = 0
    """The probability of leaving from the entry page, in addition to that page's own."""


class Audience(NamedTuple):
    devices: tuple[SimulatedDevice, ...]
    sources: tuple[SimulatedSource, ...]

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(source.name for source in self.sources)

    @property
    def browser_versions(self) -> tuple[str, ...]:
        return tuple(sorted({b.version for d in self.devices for b in d.browsers.options}))


_IPHONE = "iPhone; CPU iPhone OS {} like Mac OS X"
_IPAD = "iPad; CPU OS {} like Mac OS X"
_ANDROID = "Linux; Android 10; K"
_WINDOWS = "Windows NT 10.0; Win64; x64"
_MAC = "Macintosh; Intel Mac OS X 10_15_7"
_LINUX = "X11; Linux x86_64"
_VERSION_PATTERNS = {
    "Chrome": "(?:Chrome|CriOS)",
    "Edge": "Edg",
    "Firefox": "Firefox",
    "Safari": "Version",
    "Samsung": "SamsungBrowser",
}


def _make_browser(name: str, agent: str) -> SimulatedBrowser:
    """Return the browser `name`, with the major version that `agent` states."""
    (major_version,) = re.findall(_VERSION_PATTERNS[name] + r"/(\d+)", agent)
    return SimulatedBrowser(name, agent, f"{name} {major_version}")


def _make_webkit(name: str, platform: str, product: str) -> SimulatedBrowser:
    return _make_browser(
        name, f"Mozilla/5.0 ({platform}) AppleWebKit/605.1.15 (KHTML, like Gecko) {product}"
    )


def _make_ios(
    platform: str, version: str, name: str = "Safari", product: str = ""
) -> SimulatedBrowser:
    system = platform.format(version.replace(".", "_"))
    return _make_webkit(
        name, system, f"{product or 'Version/' + version} Mobile/15E148 Safari/604.1"
    )


def _make_blink(name: str, platform: str, product: str) -> SimulatedBrowser:
    return _make_browser(
        name, f"Mozilla/5.0 ({platform}) AppleWebKit/537.36 (KHTML, like Gecko) {product}"
    )


def _make_chrome(platform: str, version: int) -> SimulatedBrowser:
    mobile = "Mobile " if platform == _ANDROID else ""
    return _make_blink("Chrome", platform, f"Chrome/{version}.0.0.0 {mobile}Safari/537.36")


def _make_firefox(platform: str) -> SimulatedBrowser:
    return _make_browser(
        "Firefox", f"Mozilla/5.0 ({platform}; rv:135.0) Gecko/20100101 Firefox/135.0"
    )


_SAMSUNG = _make_blink(
    "Samsung", _ANDROID, "SamsungBrowser/27.0 Chrome/125.0.0.0 Mobile Safari/537.36"
)
_EDGE = _make_blink("Edge", _WINDOWS, "Chrome/133.0.0.0 Safari/537.36 Edg/133.0.0.0")
_MAC_SAFARI = _make_webkit("Safari", _MAC, "Version/18.3 Safari/605.1.15")

_IPHONE_BROWSERS = (
    (_make_ios(_IPHONE, "18.3"), 40),
    (_make_ios(_IPHONE, "18.2"), 20),
    (_make_ios(_IPHONE, "17.6"), 18),
    (_make_ios(_IPHONE, "16.6"), 8),
    (_make_ios(_IPHONE, "18.3", "Chrome", "CriOS/133.0.6943.120"), 14),
)
_IPAD_BROWSERS = ((_make_ios(_IPAD, "18.3"), 60), (_make_ios(_IPAD, "17.6"), 40))
_ANDROID_BROWSERS = (
    (_make_chrome(_ANDROID, 133), 55),
    (_make_chrome(_ANDROID, 132), 27),
    (_SAMSUNG, 18),
)
_WINDOWS_BROWSERS = (
    (_make_chrome(_WINDOWS, 133), 45),
    (_make_chrome(_WINDOWS, 132), 20),
    (_EDGE, 23),
    (_make_firefox(_WINDOWS), 12),
)
_MAC_BROWSERS = ((_MAC_SAFARI, 50), (_make_chrome(_MAC, 133), 50))
_LINUX_BROWSERS = ((_make_firefox(_LINUX), 55), (_make_chrome(_LINUX, 133), 45))

DEVICES = (
    SimulatedDevice("iPhone", 0.36, -0.15, 1.05, True, WeightedChoice(_IPHONE_BROWSERS)),
    SimulatedDevice("Android", 0.27, -0.15, 1.15, True, WeightedChoice(_ANDROID_BROWSERS)),
    SimulatedDevice("iPad", 0.05, -0.40, 1.0, True, WeightedChoice(_IPAD_BROWSERS)),
    SimulatedDevice("Windows", 0.21, 0.70, 0.85, False, WeightedChoice(_WINDOWS_BROWSERS)),
    SimulatedDevice("Mac", 0.09, 0.50, 0.85, False, WeightedChoice(_MAC_BROWSERS)),
    SimulatedDevice("Linux", 0.02, 0.50, 0.95, False, WeightedChoice(_LINUX_BROWSERS)),
)

SEARCH_ENGINES = WeightedChoice(
    (("www.google.com", 88), ("www.bing.com", 8), ("duckduckgo.com", 4))
)
_SOCIAL_NETWORKS = WeightedChoice((("l.facebook.com", 50), ("l.instagram.com", 35), ("t.co", 15)))

_NO_HOST = WeightedChoice((("", 1),))
_MAIL_CLIENTS = WeightedChoice((("", 70), ("mail.google.com", 30)))
_AD_NETWORKS = WeightedChoice((("www.google.com", 1),))
_ASSISTANTS = WeightedChoice((("chatgpt.com", 80), ("www.perplexity.ai", 20)))
_OTHER_SITES = WeightedChoice(
    assign_zipf_weights([f"www.site{number}.example" for number in range(1, 200)], 1)
)


def _tag_source(
    source: SimulatedSource, origin: str, medium: str, campaign: str
) -> SimulatedSource:
    query = f"utm_source={origin}&utm_medium={medium}&utm_campaign={campaign}"
    return source._replace(query=query, campaign=campaign)


_EMAIL = SimulatedSource("campaign", 0.09, 0.30, 1.0, _MAIL_CLIENTS, "email")
_PAID = SimulatedSource("paid", 0.07, 0.0, 1.1, _AD_NETWORKS, "paid")

SOURCES = (
    SimulatedSource("direct", 0.30, 0.10, 0.88, _NO_HOST, "direct"),
    SimulatedSource("search", 0.45, 0.15, 1.0, SEARCH_ENGINES, "search"),
    SimulatedSource("social", 0.16, -0.40, 1.30, _SOCIAL_NETWORKS, "social"),
    _tag_source(_EMAIL, "newsletter", "email", "daily"),
)
FLASH_CROWD_SOURCE = SimulatedSource(
    "crowd", 0, 0, 1.3, WeightedChoice((("www.reddit.com", 1),)), "social", bounce_rate=0.7
)
NEWSLETTER_SOURCE = _tag_source(
    _EMAIL._replace(name="newsletter", bounce_rate=0.2), "newsletter", "email", "sale"
)

DEVICE_NAMES = tuple(device.name for device in DEVICES)

_LONG_TAIL_BROWSERS = {
    "Android": WeightedChoice(zip(DEVICES[1].browsers.options, (44, 38, 18), strict=True)),
    "Windows": WeightedChoice(zip(DEVICES[3].browsers.options, (36, 29, 23, 12), strict=True)),
}
"""With these weights, Chrome 132 has a sixth of all visits."""

_BASIC_AUDIENCE = Audience(DEVICES, SOURCES)
_LONG_TAIL_AUDIENCE = Audience(
    tuple(d._replace(browsers=_LONG_TAIL_BROWSERS.get(d.name, d.browsers)) for d in DEVICES),
    (
        *(source._replace(share=0.85 * source.share) for source in SOURCES),
        _tag_source(_PAID, "google", "cpc", "brand"),
        SimulatedSource("ai", 0.02, 0.30, 0.95, _ASSISTANTS, "ai"),
        SimulatedSource("referral", 0.06, 0.10, 1.05, _OTHER_SITES, "referral"),
    ),
)


def get_audience(site: SimulatedSite) -> Audience:
    return _LONG_TAIL_AUDIENCE if site.is_long_tail else _BASIC_AUDIENCE
