"""Classify a single request as a page, an asset or an API call, by its path and headers."""

import re

from schemas.hits import HitFlag, HttpMethod, LineOutcome

_ASSET_EXTENSIONS = """
    css less js mjs map wasm webmanifest png jpg jpeg gif webp avif svg svgz ico bmp tif tiff heic
    xbm cur woff woff2 ttf otf eot mp3 mp4 m4a m4v m4s mpg mpeg mov avi webm ogg ogv wav au flac flv
    swf m3u8 ts vtt pdf ps doc docx xls xlsx ppt pptx odt epub csv txt zip gz tgz bz2 xz zst tar rar
    7z exe msi dmg pkg apk deb rpm iso bin jar gem whl htc
    scss xsl jxl apng aac opus mkv wmv mpd srt jfif rtf ods odp mobi ics glb gltf
"""
PAGE, ASSET, API = map(int, (LineOutcome.PAGE, LineOutcome.ASSET, LineOutcome.API))
PAGE_PATH = int(HitFlag.PAGE_PATH)
_KIND_BY_EXTENSION = {
    **dict.fromkeys(_ASSET_EXTENSIONS.split(), ASSET),
    **dict.fromkeys(("json", "xml", "rss", "atom", "ashx", "asmx", "axd"), API),
    **dict.fromkeys(("html", "htm", "shtml"), PAGE),
}
_ASSET_PATH = re.compile(
    r"/(?:_next/(?:image|static)|_nuxt/|_ipx/|(?:cdn-cgi|_vercel|\.netlify)/images?\b"
    r"|rails/active_storage/|(?:w/)?load\.php$|wp-admin/load-(?:scripts|styles)\.php$)"
)
# Pages whose paths end with a file extension: /tag/node.js, /wiki/File:Map.png, /x.com.au
_PAGE_WITH_EXTENSION = re.compile(
    r"/(?:(?:tags?|tagged|topics?|category|wiki)/[^/]+\.js|wiki/\w+:[^/]+)$"
)
_AUSTRALIAN_DOMAINS = (".com.au", ".net.au", ".org.au")
# One leading slash lets the search skip from slash to slash. The lookbehind means "at the start".
_API_PATH = re.compile(
    r"/(?:(?<!..)(?:api|rest|rpc|_next/data|\.well-known|cdn-cgi|healthz|livez|readyz|_vercel"
    r"|\.netlify/functions|_?healthcheck|server-status|nginx_status)(?:/|$)"
    r"|(?:api/v\d+|ajax|graphql|wp-json|socket\.io)(?:/|$)"
    r"|(?:feed|rss|atom)/?$"
    r"|(?:admin-ajax|wp-cron|xmlrpc|piwik|matomo|api|ajax)\.php$)"
)
_PROBE = re.compile(r"/(?:xmlrpc\.php|\.env|\.git/|\.aws/|wlwmanifest\.xml|wp-config\.)")
_PAGE_DATA_KEYS = ("_rsc", "_data")
_PAGE_DATA_QUERY = re.compile(f"&(?:{'|'.join(_PAGE_DATA_KEYS)})=".encode())
# The data of a page in Next.js's Pages Router, Gatsby, SvelteKit, Nuxt and React Router.
_PAGE_DATA_PATH = re.compile(
    r"/_next/data/[^/]+(?:/index|(/.+))\.json|/page-data(?:/index|(/.+))/page-data\.json"
    r"|(.*)/(?:__data|_payload)\.json|(?:/_root|(.+?)(?:/_)?)\.data"
)
# An image or font whose extension is followed by a variant or version: /a.jpg!small, /a.woff2-v3
_SUFFIXED_ASSET = re.compile(
    r"\.(?:png|jpe?g|gif|webp|avif|woff2?|ttf|otf|eot)(?:[!@:,;%][^/]*|[_~-][^/.]{1,12})$"
)
_API_KEYS = (*_PAGE_DATA_KEYS, "wc-ajax", "rest_route", "doing_wp_cron")
_FEED_KEY = "feed"
_API_QUERY = re.compile(f"&(?:(?:{'|'.join(_API_KEYS)})=|(?<=^&){_FEED_KEY}=(?:rss|atom))".encode())
KIND_KEYS = (*_API_KEYS, _FEED_KEY)
"""The query parameters that `is_api_query` reads."""
_DOCUMENT_DESTINATIONS = (b"", b"-", b"document", b"frame", b"iframe")
_ASSET_TYPE = re.compile(
    rb"image/|font/|audio/|video/|text/css|\w++/(?:x-)?(?:javascript|font|pdf|zip|wasm|octet)"
)
_API_TYPE = re.compile(rb"\w++/(?!xhtml)(?:[\w.-]++\+)?(?:json|xml|event-stream|x-component|grpc)")
_METHOD_BY_NAME = {method.name.encode(): method for method in HttpMethod}
_FLAGS_BY_METHOD = {HttpMethod.GET: HitFlag(0), HttpMethod.POST: HitFlag.POST}
NO_CONTENT, NOT_MODIFIED = 204, 304


def classify_path(path: str) -> tuple[int, int]:
    """Return the outcome and the hit flags of a successful request for the normalized `path`."""
    lowered = path.lower()
    kind = _KIND_BY_EXTENSION.get(lowered.rpartition(".")[2])
    if kind is None:
        is_asset = _ASSET_PATH.match(path) or ("." in path and _SUFFIXED_ASSET.search(lowered))
        kind = ASSET if is_asset else API if _API_PATH.search(lowered) else PAGE
    elif kind == ASSET and (
        _PAGE_WITH_EXTENSION.search(path) or path.endswith(_AUSTRALIAN_DOMAINS)
    ):
        kind = PAGE
    if path == "/robots.txt":
        return kind, int(HitFlag.ROBOTS_TXT)
    if ("." in path and _PROBE.search(path)) or lowered == "/phpmyadmin/":
        return kind, int(HitFlag.PROBE)
    return kind, PAGE_PATH if kind == PAGE else 0


def is_api_query(query: bytes) -> bool:
    """Return whether `query` requests data from a framework instead of the page at its path."""
    return bool(_API_QUERY.search(b"&" + query))


def is_page_data_query(query: bytes) -> bool:
    """Return whether `query` requests the data from which a script renders the page."""
    return bool(_PAGE_DATA_QUERY.search(b"&" + query))


def find_page_of_data(path: str) -> str | None:
    """Return the path of the page whose data is at `path`, or None if `path` is not such data."""
    match = path.endswith((".json", ".data")) and _PAGE_DATA_PATH.fullmatch(path)
    return "".join(match.groups("")) or "/" if match else None


def classify_headers(
    purpose: bytes, destination: bytes, mode: bytes, content_type: bytes
) -> tuple[int, int]:
    """Return the outcome that the logged headers indicate, by default `PAGE`, and the hit flags."""
    flags = HitFlag.PREFETCH * (b"prefetch" in purpose or b"preview" in purpose)
    if destination not in (*_DOCUMENT_DESTINATIONS, b"empty") or _ASSET_TYPE.match(
        content_type.lower()
    ):
        return ASSET, flags
    if _API_TYPE.match(content_type):
        return API, flags
    is_scripted = mode != b"navigate" and (destination == b"empty" or mode not in (b"", b"-"))
    return (API, flags | HitFlag.PAGE_FETCH) if flags or is_scripted else (PAGE, 0)


def parse_method(name: bytes) -> HttpMethod:
    return _METHOD_BY_NAME.get(name.strip().upper(), HttpMethod.OTHER)


def get_method_flags(method: HttpMethod) -> HitFlag:
    return _FLAGS_BY_METHOD.get(method, HitFlag.NO_BODY)
