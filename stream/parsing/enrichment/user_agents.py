"""Parse user agents: the name of a self-declared robot, or a visitor's device and browser."""

import re
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import msgspec
import re2

from schemas.segments import UNKNOWN_CLIENT_VALUE

MAX_NAME_CHARACTERS = 40
MAX_AGENT_BYTES = 1000
_CRAWLER_LIST_FILE = "crawler-user-agents.json"
NO_AGENT = "no user agent"

# Case-insensitive patterns for robots that the public list lacks.
_ROBOT_TERMS = (
    r"bots?(?:[^a-z]|$)|crawl|spider|scrap|scan(?:ner|\b)|fetch|monitor|check(?:er|\b)|preview"
    r"|validat|verif|archiver|indexer|feed|\brss|rss\b|probe|uptime|health|synthetic|analy[sz]er|inspect"
    r"|observ|classifier|extract|expander|transcoder|parser|schedul|webhook|callback|fuzz|bench"
    r"|loadtime|\bcron\b|integration|proxy|page ?speed|dummy connection|[a-z]agent\b"
    r"|headless|phantomjs|selenium|puppeteer|playwright|cypress"
)
_CONTACTS = r"https?://|@[a-z0-9-]+\.[a-z]|@local|github\.com/|^[a-z0-9-]+\.[a-z]{2,3}[/ ]"
_LIBRARIES = (
    r"^(?:java|python|ruby|perl|php|node|go|lua|dart|curl|wget|lwp|axios|libwww|undici|serf)\b"
    r"|^(?:guzzle|apache|wordpress|postman|insomnia|mechanize|grpc|rest-?(?:sharp|client)|request)"
    r"|^[a-z -]*http"
)
_SERVICES = (
    r"google[ -](?:cloud|search|adwords)|-google\b|google(?:weblight|messages)|cloudflare"
    r"|^(?:amazon|aws|azure)-|^(?:openai|claude|whatsapp)\b|nginx|prometheus|collectd|munin"
)
_IMITATIONS = r"\bmozlila|compatible; ?[^mk ]"
_GENERIC = "(?i)" + "|".join((_ROBOT_TERMS, _CONTACTS, _LIBRARIES, _SERVICES, _IMITATIONS))
# A single product with a multi-part version. It is a robot unless `_BROWSER_TERMS` matches.
_TOOL = re.compile(r"[A-Za-z][\w -]{1,40}[/ -]v?\d++(?:\.\d++)++[\w.-]*+")
_BROWSER_TERMS = re.compile(
    r"(?i)mozilla|brows|safari|chrome|firefox|opera|app|os\b|android|web|ua|agent"
)
# Phones, browsers and apps with an embedded browser whose names match the robot patterns.
_FALSE_POSITIVES = re.compile(
    r"(?=[cCSVuU])(?:"  # Rejects most positions before the alternatives are tried.
    r"(?i:cubot)|Sogou(?:MSE|Mobile|Search)|CamScanner|Sonic(?= Slack)|(?<=\d )Viber"
    r"|compatible(?=; ?(?:U;|\w{0,9}(?:Browse|Positive)|Amiga))|(?i:user-?_?agent))"
)
_GENERIC_PRODUCTS = ("compatible", "Mozilla", "mozilla")
_VERSION_SUFFIX = re.compile(r"[ ._-]v?\d.*|\d++\.\d.*")
"""A version or an address, which is removed from a robot's name."""
_PRODUCT = re.compile(r"[A-Za-z][\w.-]*")
_WORDS = re.compile(r"[A-Za-z]++(?: [A-Za-z]++)++")
_DEVICES = (
    ("iPhone", "iPhone"),
    ("iPad", "iPad"),
    ("Android", "Android"),
    ("Windows", "Windows"),
    ("Macintosh", "Mac"),
    ("Linux", "Linux"),
)
_BROWSERS = (
    ("Edg", "Edge"),
    ("OPR/", "Opera"),
    ("Opera", "Opera"),
    ("SamsungBrowser", "Samsung"),
    ("Firefox/", "Firefox"),
    ("FxiOS/", "Firefox"),
    ("Chrome/", "Chrome"),
    ("CriOS/", "Chrome"),
    ("Safari/", "Safari"),
    ("MSIE", "IE"),
    ("Trident/", "IE"),
)
_MAJOR_VERSIONS = {
    browser: re.compile(rf"(?:{products})(\d{{1,3}})\b")
    for browser, products in {
        "Edge": "Edg(?:e|A|iOS)?/",
        "Opera": "OPR/|Version/",
        "Samsung": "SamsungBrowser/",
        "Firefox": "Firefox/|FxiOS/",
        "Chrome": "Chrome/|CriOS/",
        "Safari": "Version/",
        "IE": "MSIE |rv:",
    }.items()
}


class UserAgent(NamedTuple):
    """What a user agent declares. Each field after `robot` fills the hit column of its name."""

    robot: str | None
    """The name under which a declared robot is counted."""
    device: str
    browser: str
    browser_version: str


def parse_user_agent(raw: bytes) -> UserAgent:
    """Return the robot name, if any, and the device and browser of the header value `raw`."""
    text = raw[:MAX_AGENT_BYTES].decode("ascii", "ignore")
    browser = _find_first_name(_BROWSERS, text)
    version = (pattern := _MAJOR_VERSIONS.get(browser)) and pattern.search(text)
    browser_version = f"{browser} {int(version[1])}" if version else browser
    return UserAgent(
        _find_robot_name(text), _find_first_name(_DEVICES, text), browser, browser_version
    )


def _find_first_name(names: tuple[tuple[str, str], ...], text: str) -> str:
    """Return the name of the first ``(substring, name)`` in `names` that occurs in `text`."""
    return next((name for substring, name in names if substring in text), UNKNOWN_CLIENT_VALUE)


class _CrawlerEntry(msgspec.Struct):
    pattern: str
    instances: list[str]
    tags: list[str] = []


def _load_crawler_list() -> list[_CrawlerEntry]:
    """Load the list from the crawler-user-agents package.

    Importing the package would decode the list with the locale's encoding, which can fail.
    """
    package: Any = find_spec("crawleruseragents")
    text = package.loader.get_data(package.origin.replace("__init__.py", _CRAWLER_LIST_FILE))
    return msgspec.json.decode(text, type=list[_CrawlerEntry])


@cache
def _compile_robot_regex() -> Any:
    listed = "|".join(f"(?:{entry.pattern})" for entry in _load_crawler_list())
    options = re2.Options()
    options.max_mem = 32 << 20
    options.never_capture = True
    return re2.compile(f"{listed}|(?:{_GENERIC})".encode(), options)


def _find_robot_name(text: str) -> str | None:
    """Return the name of the robot that the user agent `text` declares, or None for a browser."""
    if text.strip() in ("", "-"):
        return NO_AGENT
    text = _FALSE_POSITIVES.sub("", text)
    match = _compile_robot_regex().search(text.encode())
    if not match:
        is_tool = _TOOL.fullmatch(text) and not _BROWSER_TERMS.search(text)
        return _strip_version(text.partition("/")[0]) if is_tool else None
    products = [
        product for product in _PRODUCT.finditer(text) if product[0] not in _GENERIC_PRODUCTS
    ]
    candidates = (product for product in products if product.end() > match.start())
    name = next(candidates, None)
    if name is None or name[0].startswith("http") or "@" in match[0].decode():
        # The match is a URL or an email address, which follows the robot's name.
        earlier = [product for product in products if product.end() < match.start()]
        name = earlier[-1] if earlier else None
    if name is None:
        return "other"
    words = _WORDS.match(text, name.start(), match.end())
    return _strip_version(max(name[0], words[0] if words else "", key=len))


def _strip_version(name: str) -> str:
    """Return `name` without a version or address, truncated to `MAX_NAME_CHARACTERS`."""
    return _VERSION_SUFFIX.sub("", name)[:MAX_NAME_CHARACTERS]


@cache
def get_ai_crawlers() -> frozenset[str]:
    """Return the names of the robots that fetch pages for a language model's training or use."""
    names: dict[bool, set[str]] = {True: set(), False: set()}
    for entry in _load_crawler_list():
        is_ai = "ai-crawler" in entry.tags
        names[is_ai].update(filter(None, map(_find_robot_name, entry.instances)))
    return frozenset(names[True] - names[False])
