"""Map the name of a JSON key, W3C field, nginx variable or header to a `LogField`.

Names are compared without case or punctuation. Of several names for one field, the first listed has
the highest priority.
"""

import re
from collections.abc import Sequence

from stream.parsing.tokenizer.log_field import LogField

_DURATION_NAMES = (
    ("s", "requesttime"),
    ("ns", "eventduration durationns"),
    ("us", "durationus requesttimeus responsetimeus timeelapsedusec"),
    ("ms", "durationms requesttimems responsetimems latencyms timetakenms timeelapsedmsec"),
    ("ms", "edgetimetofirstbytems originresponsedurationms"),
    ("s", "durations durationseconds"),
    # The unit of these depends on the server, unless the value states it.
    ("", "timetaken duration responsetime latency elapsed"),
    ("s", "upstreamresponsetime"),
)
_UNIT_BY_NAME = {name: unit for unit, names in _DURATION_NAMES for name in names.split()}
# The values that mark a Cloudflare Worker's subrequest, or a Fastly edge's request to its shield.
_INTERNAL_PATTERN_BY_NAME = {
    "clientrequestsource": "(?!eyeball).+",
    "workersubrequest": "true",
    "parentrayid": "(?!0+$).+",
    "fastlyisedge": "false|0",
    "isedge": "false|0",
}
_EXACT_NAMES = {
    LogField.DURATION: " ".join(_UNIT_BY_NAME),
    LogField.ISSUER: " ".join(_INTERNAL_PATTERN_BY_NAME),
    LogField.TIME: """startutc edgestarttimestamp timeiso8601 timelocal starttime startlocal msec ts
        timestamp time datetime timestampms edgeendtimestamp eventtime""",
    LogField.DATE: "date datelocal",
    LogField.STATUS: """downstreamstatus edgeresponsestatus scstatus statuscode responsecode
        responsestatus respstatus responsestatuscode resstatuscode httpresponsestatuscode""",
    LogField.HOST: "xhostheader httphost vhost virtualhost urldomain domain",
    LogField.CONTENT_TYPE: """senthttpcontenttype respheaderscontenttype downstreamcontenttype
        edgeresponsecontenttype sccontenttype responsecontenttype contenttype""",
}
# These names may also follow one of `_PREFIXES`.
_REQUEST_NAMES = {
    LogField.CLIENT: """clientip remoteaddr remoteip cip clienthost clientaddr clientaddress
        remoteaddress downstreamremoteaddress sourceip srcip remotehost ip client remote""",
    LogField.REQUEST: "request requestline",
    LogField.METHOD: "method verb",
    LogField.TARGET: """requesturi uri urloriginal url uristem path urlpath documenturi
        xenvoyoriginpath""",
    LogField.QUERY: "uriquery querystring args query urlquery",
    LogField.PROTOCOL: "serverprotocol protocolversion version proto protocol",
    LogField.STATUS: "status code response",
    LogField.HOST: "host authority servername",
    LogField.REFERRER: "referer referrer",
    LogField.AGENT: "useragent useragentoriginal agent ua",
    LogField.FORWARDED: """xforwardedfor forwardedfor xff xforwarded xforwardfor forwarded
        proxyaddxforwardedfor""",
    LogField.CONNECTING: "cfconnectingip trueclientip fastlyclientip xrealip proxyprotocoladdr",
    LogField.COOKIE: "cookie cookies uidgot uidset",
    LogField.PURPOSE: "secpurpose xsecpurpose purpose xpurpose xmoz",
    LogField.DESTINATION: "secfetchdest",
    LogField.MODE: "secfetchmode",
}
_PREFIXES = (
    "", "http", "cs", "request", "req", "headers", "requestheaders", "reqheaders", "httprequest",
    "clientrequest",
)  # fmt: skip
_ALL_NAMES = [
    *((name, field) for field, names in _EXACT_NAMES.items() for name in names.split()),
    *(
        (prefix + name, field)
        for field, names in _REQUEST_NAMES.items()
        for name in names.split()
        for prefix in _PREFIXES
    ),
]
_RANK_AND_FIELD_BY_NAME = {
    name: (rank, field) for rank, (name, field) in reversed(list(enumerate(_ALL_NAMES)))
}
# Several names may map to one of these fields, because any of them may hold a line's value.
_REPEATABLE_FIELDS = (LogField.PURPOSE, LogField.COOKIE, LogField.REFERRER, LogField.AGENT)
_PUNCTUATION = re.compile(r"[^a-z0-9]")


def resolve_field_names(names: Sequence[str]) -> list[LogField]:
    """Return the `LogField` of each of one format's `names`, with `SKIP` for unused ones."""
    ranked = [
        _RANK_AND_FIELD_BY_NAME.get(_normalize_name(name), (0, LogField.SKIP)) for name in names
    ]
    by_rank = sorted(range(len(names)), key=ranked.__getitem__)
    best_index = {ranked[index][1]: index for index in reversed(by_rank)}
    if LogField.REQUEST in best_index:
        # The request line is what the client sent, while the other fields may have been rewritten.
        for part in (LogField.METHOD, LogField.TARGET, LogField.QUERY, LogField.PROTOCOL):
            best_index.pop(part, None)
    fields = [
        field if field in _REPEATABLE_FIELDS or best_index.get(field) == index else LogField.SKIP
        for index, (_, field) in enumerate(ranked)
    ]
    if LogField.DATE in best_index and LogField.TIME not in best_index:
        fields[best_index[LogField.DATE]] = LogField.TIME
    return fields


def describe_missing_field(fields: Sequence[LogField]) -> str:
    """Return the name of a required field that is not in `fields`, or an empty string."""
    if LogField.TIME not in fields:
        return "time"
    return "" if LogField.REQUEST in fields or LogField.TARGET in fields else "request or path"


def get_duration_unit(name: str) -> str:
    """Return the unit that the response time field `name` implies, or an empty string."""
    return _UNIT_BY_NAME.get(_normalize_name(name), "")


def get_internal_pattern(name: str) -> str:
    """Return a regex for the values of the field `name` in internal requests, or else ""."""
    return _INTERNAL_PATTERN_BY_NAME.get(_normalize_name(name), "")


def _normalize_name(name: str) -> str:
    return _PUNCTUATION.sub("", name.lower())
