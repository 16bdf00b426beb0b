"""Classifies where a visit comes from: by its referrer's host, its campaign tags or a click id."""

import re
from typing import NamedTuple

from stream.parsing.enrichment.urls import decode_label, get_site_key, is_address

DIRECT, SEARCH, PAID, SOCIAL, EMAIL, AI, REFERRAL = CHANNELS = (
    "direct",
    "search",
    "paid",
    "social",
    "email",
    "ai",
    "referral",
)
ADDRESS_SOURCE = "{address}"
MAX_TAG_CHARACTERS = 100
TAGS_PREFIX = "?"
"""Encoded tags start with it, which distinguishes them from paths and hosts."""

_COUNTRY = r"\.(?:com?\.)?[a-z]{2,3}"
_KNOWN_SOURCES = (
    # The channel, the source, and a pattern of its other hosts, Android packages and utm_source
    # values. The first match applies. A subdomain of the source matches too.
    (AI, "chatgpt.com", r"chatgpt|(?:chat\.)?openai(?:\.com)?|com\.openai\.chatgpt"),
    (AI, "gemini.google.com", r"gemini|bard\.google\.com"),
    (AI, "claude.ai", r"claude|com\.anthropic\.claude"),
    (AI, "perplexity.ai", r"perplexity|ai\.perplexity\.app\.android"),
    (AI, "copilot.microsoft.com", r"copilot(?:\.com|\.cloud\.microsoft)?"),
    *((AI, host, "") for host in ("deepseek.com", "grok.com", "meta.ai", "chat.mistral.ai")),
    *((AI, host, "") for host in ("you.com", "poe.com", "phind.com", "kimi.com", "doubao.com")),
    (EMAIL, "mail.google.com", r"gmail|com\.google\.android\.gm"),
    (EMAIL, "outlook.com", r"outlook\.(?:live|office|office365)\.com"),
    *((EMAIL, host, "") for host in ("mail.yahoo.com", "mail.proton.me", "mail.qq.com")),
    (PAID, "googleadservices.com", ""),
    (PAID, "googlesyndication.com", ""),
    (PAID, "doubleclick.net", ""),
    (SEARCH, "google.com", rf"google(?:{_COUNTRY})?|com\.google\.android\.googlequicksearchbox"),
    (SEARCH, "bing.com", "bing"),
    (SEARCH, "yahoo.com", rf"(?:\w+\.)?(?:search\.)?yahoo(?:{_COUNTRY})?"),
    (SEARCH, "yandex.com", rf"yandex(?:{_COUNTRY})?|ya\.ru"),
    (SEARCH, "duckduckgo.com", "duckduckgo"),
    (SEARCH, "baidu.com", "baidu"),
    *((SEARCH, host, "") for host in ("ecosia.org", "search.brave.com", "startpage.com")),
    *((SEARCH, host, "") for host in ("qwant.com", "kagi.com", "search.naver.com", "sogou.com")),
    *((SEARCH, host, "") for host in ("search.seznam.cz", "so.com", "sm.cn")),
    (SOCIAL, "facebook.com", r"facebook|fb|com\.facebook\.\w+"),
    (SOCIAL, "instagram.com", r"instagram|ig|com\.instagram\.android"),
    (SOCIAL, "t.co", r"twitter|(?:mobile\.)?twitter\.com|x\.com|com\.twitter\.android"),
    (SOCIAL, "linkedin.com", r"linkedin|lnkd\.in|com\.linkedin\.android"),
    (SOCIAL, "reddit.com", r"reddit|com\.reddit\.frontpage"),
    (SOCIAL, "youtube.com", r"youtube|youtu\.be"),
    (SOCIAL, "pinterest.com", rf"pinterest(?:{_COUNTRY})?|com\.pinterest"),
    (SOCIAL, "tiktok.com", "tiktok"),
    (SOCIAL, "t.me", r"telegram|(?:web\.)?telegram\.org|org\.telegram\.messenger"),
    (SOCIAL, "whatsapp.com", r"whatsapp|com\.whatsapp"),
    *((SOCIAL, host, "") for host in ("threads.net", "threads.com", "bsky.app", "discord.com")),
    *((SOCIAL, host, "") for host in ("news.ycombinator.com", "vk.com", "weibo.com", "quora.com")),
    *((SOCIAL, host, "") for host in ("snapchat.com", "mastodon.social", "linktr.ee")),
)  # fmt: skip
_PORTALS = ("google.com", "yahoo.com")
"""Their subdomains, such as docs.google.com, are not the search engine."""
_KNOWN_SOURCE_PATTERN = re.compile(
    "|".join(
        rf"({r'(?:[\w-]+\.)*' * (source not in _PORTALS)}{re.escape(source)}|{aliases or '(?!)'})"
        for _, source, aliases in _KNOWN_SOURCES
    )
)
_CHANNEL_PATTERNS = (
    (PAID, re.compile(r"cp[acmv]|ppc|.*\bpaid.*|retargeting|display|banner|ads?|.*\bcpc")),
    (EMAIL, re.compile(r".*\b(?:e ?mail|mail|newsletter)\b.*")),
    (SOCIAL, re.compile(r".*\bsocial\b.*|sm")),
    (SEARCH, re.compile("organic")),
)
CLICK_IDS = {
    **dict.fromkeys(("gclid", "gbraid", "wbraid", "dclid", "gad_source"), (PAID, "google.com")),
    "msclkid": (PAID, "bing.com"),
    "yclid": (PAID, "yandex.com"),
    "ttclid": (PAID, "tiktok.com"),
    "twclid": (PAID, "t.co"),
    "li_fat_id": (PAID, "linkedin.com"),
    "rdt_cid": (PAID, "reddit.com"),
    # These are added to unpaid links as well.
    "fbclid": (SOCIAL, "facebook.com"),
    "srsltid": (SEARCH, "google.com"),
    "mc_cid": (EMAIL, "mailchimp.com"),
}
"""The channel and source that the presence of a query parameter shows."""


class TrafficSource(NamedTuple):
    """The arrival dimensions that a referrer's host or a URL's tags determine. "" is unknown."""

    channel: str = ""
    source: str = ""
    campaign: str = ""
    fallback_source: str = ""
    """The source for a request that has neither `source` nor a referrer."""


def classify_host(host: str) -> TrafficSource:
    """Return the channel and source of an external referrer's `host`, which may be empty."""
    if not host:
        return TrafficSource(DIRECT, DIRECT)
    source = ADDRESS_SOURCE if is_address(host) else get_site_key(host)
    if match := _KNOWN_SOURCE_PATTERN.fullmatch(source):
        channel, source, _ = _KNOWN_SOURCES[(match.lastindex or 1) - 1]
        return TrafficSource(channel, source)
    return TrafficSource(EMAIL if source.startswith(("mail.", "webmail.")) else REFERRAL, source)


class TagParser:
    """Reads the campaign tags and click ids of a URL. Of a click id, only its presence is kept."""

    def __init__(self, campaign_key: str) -> None:
        self._campaign_key = campaign_key.lower()
        self.query_keys = ("utm_source", "utm_medium", self._campaign_key)
        """The query parameters whose values are read."""
        keys = "|".join(map(re.escape, [*self.query_keys, *CLICK_IDS]))
        self._parameter_pattern = re.compile(rf"[?&](?:amp;)?({keys})=([^&#?]*)".encode(), re.I)

    def encode_tags(self, url: bytes) -> str:
        """Return the `TrafficSource` of the tags in `url` as one string, or "" if it has none."""
        if not (matches := self._parameter_pattern.findall(url)):
            return ""
        values = {key.decode().lower(): value for key, value in reversed(matches)}
        source, medium, campaign = (
            decode_label(values.get(key, b""))[:MAX_TAG_CHARACTERS] for key in self.query_keys
        )
        source = source.lower()
        id_channel, id_source = next(
            (CLICK_IDS[key] for key in CLICK_IDS if key in values), ("", "")
        )
        if not (source or medium or campaign or id_channel):
            return ""
        channel = PAID if id_channel == PAID else _classify_tags(medium, source) or id_channel
        return TAGS_PREFIX + "\n".join(TrafficSource(channel, source, campaign, id_source))


def decode_tags(encoded: str) -> TrafficSource:
    """Return the `TrafficSource` that `TagParser.encode_tags` encoded."""
    return TrafficSource(*encoded.removeprefix(TAGS_PREFIX).split("\n"))


def _classify_tags(medium: str, source: str) -> str:
    """Return the channel that `medium`, or else `source`, shows, or "" if neither does."""
    for tag in (medium, source):
        words = re.sub("[_-]", " ", tag.lower())
        for channel, pattern in _CHANNEL_PATTERNS:
            if pattern.fullmatch(words):
                return channel
    channel = classify_host(source).channel
    return "" if channel in (DIRECT, REFERRAL) else channel
