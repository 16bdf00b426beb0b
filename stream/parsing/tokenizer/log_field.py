"""The fields that Clicksift reads from a log line."""

from enum import IntEnum, auto


class LogField(IntEnum):
    """The meaning of a field of a log line, and its index in the array of spans.

    A format allocates spans up to its highest field, so the common fields come first. The
    lower-case names occur in stored templates.
    """

    SKIP = 0
    REQUEST = auto()
    """The request line: method, target and protocol."""
    METHOD = auto()
    TARGET = auto()
    PROTOCOL = auto()
    EXTRA = auto()
    """The text after the known fields."""
    TIME = auto()
    DATE = auto()
    STATUS = auto()
    DURATION = auto()
    """The response time."""
    PREFIX = auto()
    """The text before the timestamp in the Common Log Format: host, peer, ident and user."""
    REFERRER = auto()
    AGENT = auto()
    CLIENT = auto()
    HOST = auto()
    QUERY = auto()
    FORWARDED = auto()
    CONNECTING = auto()
    """A header in which a proxy gives a single client address, such as X-Real-IP."""
    COOKIE = auto()
    VISITOR = auto()
    """The value of one identifying cookie."""
    PURPOSE = auto()
    DESTINATION = auto()
    MODE = auto()
    CONTENT_TYPE = auto()
    CAPTURED = auto()
    """Request headers without their names, as HAProxy logs them."""
    MESSAGE = auto()
    """The line inside a wrapper."""
    JSON = auto()
    """A JSON object, in which the format's keys are looked up."""
    LOGFMT = auto()
    """Like `JSON`, for ``key=value`` pairs."""
    ISSUER = auto()
    """A value that tells a visitor's request from one that the platform itself issued."""
    REQUEST_ID = auto()
    """An id that several lines of one request share."""


CLIENT_FIELDS = (LogField.CLIENT, LogField.FORWARDED, LogField.CONNECTING)
"""The named fields that can hold the client's address."""
