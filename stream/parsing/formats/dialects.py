"""What is known about each platform's JSON or logfmt keys, beyond their names.

`field_names` resolves the keys of one sample line. A dialect adds the keys that a line may omit,
and replaces those whose names mislead.
"""

from typing import NamedTuple

from stream.parsing.formats.spec import KeyPath
from stream.parsing.tokenizer.log_field import LogField

CLOUDFRONT_ESCAPES = ("twice", "percent")
HEADERS = (
    "Referer", "User-Agent", "X-Forwarded-For", "Cf-Connecting-Ip", "Cookie", "Sec-Purpose",
    "X-Sec-Purpose", "Purpose", "Sec-Fetch-Dest", "Sec-Fetch-Mode",
)  # fmt: skip


class Dialect(NamedTuple):
    """The keys of one platform. A path is written with ``/`` between its names."""

    name: str
    markers: tuple[str, ...]
    """Keys that together identify the platform."""
    optional_keys: tuple[str, ...] = ()
    """Keys that the platform omits when they are empty."""
    fields: dict[str, LogField] = {}  # noqa: RUF012
    """Keys with their meanings. No other key is read for these fields."""
    duration_unit: str = ""
    internal_requests: tuple[str, str] | None = None
    escapes: tuple[str, ...] = ()
    is_utc: bool = False
    omits_zero_status: bool = False


def split_path(text: str) -> KeyPath:
    return tuple(text.split("/"))


def _nest_fields(parent: str, **fields: LogField) -> dict[str, LogField]:
    return {f"{parent}/{key}": field for key, field in fields.items()}


_AZURE_FIELDS = _nest_fields(
    "properties",
    httpMethod=LogField.METHOD,
    userAgent=LogField.AGENT,
    timeTaken=LogField.DURATION,
)
_GATEWAY_FIELDS = _AZURE_FIELDS | _nest_fields(
    "properties",
    clientIP=LogField.CLIENT,
    httpStatus=LogField.STATUS,
    httpVersion=LogField.PROTOCOL,
    originalHost=LogField.HOST,
    contentType=LogField.CONTENT_TYPE,
)
# Front Door takes `clientIp` from X-Forwarded-For if the request has one, so it can be forged.
_FRONT_DOOR_FIELDS = _AZURE_FIELDS | _nest_fields(
    "properties",
    socketIp=LogField.CLIENT,
    clientIp=LogField.FORWARDED,
    requestUri=LogField.TARGET,
    httpStatusCode=LogField.STATUS,
    referer=LogField.REFERRER,
    isReceivedFromClient=LogField.ISSUER,
)
_VERCEL = Dialect(
    "Vercel",
    ("proxy/path", "proxy/host"),
    fields={"requestId": LogField.REQUEST_ID}
    | _nest_fields(
        "proxy",
        timestamp=LogField.TIME,
        method=LogField.METHOD,
        host=LogField.HOST,
        path=LogField.TARGET,
        userAgent=LogField.AGENT,
        referer=LogField.REFERRER,
        statusCode=LogField.STATUS,
        clientIp=LogField.CLIENT,
    ),
    # The status is -1 for a background revalidation, and absent from a function's own output.
    internal_requests=("status", "-1|"),
)

HEROKU = Dialect(
    "Heroku router",
    (),
    fields={
        "method": LogField.METHOD,
        "path": LogField.TARGET,
        "host": LogField.HOST,
        "fwd": LogField.FORWARDED,
        "service": LogField.DURATION,
        "status": LogField.STATUS,
    },
)
LOGFMT = Dialect("logfmt", ())
JSON_DIALECTS = (
    Dialect(
        "Caddy",
        ("request/uri",),
        (*(f"request/headers/{name}" for name in HEADERS), "resp_headers/Content-Type"),
        duration_unit="s",
    ),
    Dialect(
        "Traefik JSON",
        ("RequestPath",),
        (*(f"request_{name}" for name in HEADERS), "downstream_Content-Type"),
        duration_unit="ns",
    ),
    Dialect(
        "Cloudflare Logpush",
        ("EdgeResponseStatus",),
        tuple(f"RequestHeaders/{name.lower()}" for name in HEADERS if "Sec-" in name),
    ),
    Dialect(
        "Google Cloud",
        ("httpRequest/requestUrl",),
        fields=_nest_fields(
            "httpRequest",
            requestUrl=LogField.TARGET,
            requestMethod=LogField.METHOD,
            status=LogField.STATUS,
            referer=LogField.REFERRER,
            userAgent=LogField.AGENT,
            latency=LogField.DURATION,
        ),
        omits_zero_status=True,
    ),
    Dialect("Envoy JSON", ("response_flags",), duration_unit="ms"),
    Dialect(
        "CloudFront JSON",
        ("x-edge-location",),
        duration_unit="s",
        escapes=CLOUDFRONT_ESCAPES,
        is_utc=True,
    ),
    Dialect(
        "Azure Application Gateway",
        ("properties/originalRequestUriWithArgs",),
        fields=_GATEWAY_FIELDS | {"properties/originalRequestUriWithArgs": LogField.TARGET},
        duration_unit="s",
    ),
    # Version 1 of the gateway.
    Dialect(
        "Azure Application Gateway",
        ("properties/requestUri", "properties/httpStatus"),
        fields=_GATEWAY_FIELDS | {"properties/requestUri": LogField.TARGET},
        duration_unit="ms",
    ),
    Dialect(
        "Azure Front Door",
        ("properties/requestUri", "properties/httpStatusCode"),
        fields=_FRONT_DOOR_FIELDS,
        duration_unit="s",
        internal_requests=("issuer", "(?i)false"),
    ),
    _VERCEL,
    _VERCEL._replace(markers=("deploymentId", "projectId")),
    Dialect("Fastly", ("fastly_is_edge",)),
    # The stock parsers for nginx and Apache call the ident and the client `host`, respectively.
    Dialect(
        "Fluent Bit",
        ("remote", "host", "user", "code"),
        fields={"host": LogField.SKIP},
    ),
    Dialect("Fluent Bit", ("host", "user", "code", "size"), fields={"host": LogField.CLIENT}),
    Dialect("JSON", ("res/statusCode", "responseTime"), duration_unit="ms"),  # pino-http
    Dialect("JSON", ()),
)
