"""Extract the visitor cookie or the URL-embedded session id of a request (thesis 5.1.2)."""

import re

from schemas.settings.pipeline import Settings

# In order of lifetime: a long-lived cookie also links the visits of one visitor.
_DEFAULT_COOKIES = (
    "uid", "vid", "visitor_id", "visitorid", "visitor", "user_id", "userid", "apache", "_ga",
    "phpsessid", "jsessionid", "asp.net_sessionid", "connect.sid", "sessionid", "session_id",
    "sessid", "sid", "session",
)  # fmt: skip
_URL_KEYS = ("jsessionid", "phpsessid", "sessionid", "session_id", "sessid", "oscsid", "zenid")
# These keys also number articles and sections, so by default only a long value counts as an id.
_AMBIGUOUS_URL_KEYS = ("sid", "session")
_MIN_AMBIGUOUS_ID_LENGTH = 16
_EQUALS = ord("=")
_SINGLE_FIELD = re.compile(rb' *+"?([\w.:+/=-]{4,}+)"?')
_ADDRESS_LIKE = re.compile(rb"[\d.]++(?::\d+)?|[0-9a-f.]*+:[0-9a-f:.]*+", re.I)


def get_cookie_names(settings: Settings) -> tuple[str, ...]:
    """Return the names of the cookies that identify visitors, in order of priority."""
    return settings.id_keys or _DEFAULT_COOKIES


class VisitorIdExtractor:
    """Finds visitor ids in cookies, extra fields and URLs."""

    def __init__(self, settings: Settings) -> None:
        self.accepts_unnamed_field = is_id_mode = settings.sessions == "id"
        self.is_enabled = is_id_mode or settings.sessions == "auto"
        custom_keys = settings.id_keys
        self.query_keys = custom_keys or _URL_KEYS + _AMBIGUOUS_URL_KEYS
        """The only query parameters that can hold an id."""
        self._cookie_names = [name.encode() for name in get_cookie_names(settings)]
        names = _build_alternation(get_cookie_names(settings))
        self._cookie_regex = re.compile(rb'[\s";](%s)=([^\s";\\]+)' % names, re.I)
        self._url_regex = _compile_url_regex(custom_keys, is_id_mode)

    def find_in_extra_fields(self, extra: bytes) -> bytes | None:
        """Return the value of the highest-priority cookie in `extra`, or None.

        If `accepts_unnamed_field`, a single unnamed field that is not an address is an id too.
        """
        cookies = self._cookie_regex.findall(b" " + extra) if _EQUALS in extra else ()
        if value_by_name := cookies and {
            name.lower(): value for name, value in cookies if value != b"-"
        }:
            value: bytes = value_by_name[min(value_by_name, key=self._cookie_names.index)]
            return value
        match = _SINGLE_FIELD.fullmatch(extra) if self.accepts_unnamed_field else None
        return match[1] if match and not _ADDRESS_LIKE.fullmatch(match[1]) else None

    def find_in_target(self, target: bytes) -> bytes | None:
        """Return the session id embedded in the URL `target`, or None."""
        match = self._url_regex.search(target) if self.is_enabled else None
        return match and (match[1] or match[2])


def _compile_url_regex(custom_keys: tuple[str, ...], is_id_mode: bool) -> re.Pattern[bytes]:
    """Compile a regex that captures the id in a URL parameter or in ASP.NET's ``(S(id))``."""
    keys = _build_alternation(custom_keys or _URL_KEYS + _AMBIGUOUS_URL_KEYS * is_id_mode)
    if not custom_keys:
        ambiguous_keys = _build_alternation(_AMBIGUOUS_URL_KEYS)
        keys += rb"|%s(?==[^&;/?#]{%d})" % (ambiguous_keys, _MIN_AMBIGUOUS_ID_LENGTH)
    # A regex that starts with a character class is searched far faster than an alternation.
    return re.compile(rb"[?&;(](?:(?<!\()(?:%s)=([^&;/?#]+)|(?<=\()S\((\w+)\))" % keys, re.I)


def _build_alternation(names: tuple[str, ...]) -> bytes:
    return b"(?:%s)" % "|".join(map(re.escape, names)).encode()
