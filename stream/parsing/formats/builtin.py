"""The built-in delimited formats and wrappers, each with the regex that detects it.

A regex is matched at the start of a line, and the first match wins. Backtracking is bounded in all
of them.
"""

import re

from msgspec.structs import replace

from stream.parsing.formats.spec import FormatSpec

_ISO = r"\d{4}-\d\d-\d\dT[\d:.,]++(?:Z|[+-][\d:]++)"
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_BRACKETED = r" \[\d[^\]]{9,40}+\] "
_HEAD = rf"\[?[^\[]+?{_BRACKETED}"
_COMMON = rf"{_HEAD}{_QUOTED} \S++ \S++"
_PEER = r"[\w.:\[\]]++"

_TIME_REQUEST_STATUS = '[{time}] "{request}" {status} '
_REFERRER_AGENT = '"{referrer}" "{agent}"'
_COMBINED = "{prefix} " + _TIME_REQUEST_STATUS + "{skip:?} " + _REFERRER_AGENT + "{extra}"
_ENVOY = '{skip} {skip} {duration} {skip} "{forwarded}" "{agent}" "{skip}" "{host}" "{skip}"'
_AMAZON = '{time} {skip} {client:p} {skip} {duration:2} {status} {skip} "{request}" "{agent}"'
_HAPROXY = (
    "{client:p} [{time}] {skip} {skip} {skip}/{skip}/{skip}/{skip}/{duration} {status} {skip} "
    '{cookie} {skip} {skip} {skip} {skip} {captured}"{request:~}"'
)
_INGRESS_TAIL = _TIME_REQUEST_STATUS + "{skip} " + _REFERRER_AGENT
_INGRESS_TIMING = " {skip} {duration} {skip}"
_OLD_INGRESS = "{client} - [{forwarded}] - {skip} " + _INGRESS_TAIL
_PROXY_MANAGER = (
    '{status} - {method} {skip} {host} "{target}" [Client {client}] {skip} "{agent}" "{referrer}"'
)
_PROXY_MANAGER_HEAD = r"\[\d[^\]]{9,40}+\] "
_PROXY_MANAGER_TAIL = rf"\d{{3}} - \S++ \S++ \S++ {_QUOTED} \[Client "
_S3_HEAD = rf"[0-9a-f]{{64}} \S++{_BRACKETED}(?:\S++ ){{3}}[A-Z0-9]++\.\S++ "
_S3 = FormatSpec(
    "S3",
    "{skip} [{time}] {client} {skip} {skip} {issuer} {skip} {request:q} {status} {skip} {skip} "
    "{skip} {duration} {skip} {referrer:q} {agent:q} {skip}",
    duration_unit="ms",
    internal_requests=("issuer", r"(?!(?:WEBSITE|REST)\.(?:GET|HEAD)\.OBJECT$).*"),
)

COMBINED = FormatSpec("combined", _COMBINED)

_WRAPPERS = (
    (rf"{_ISO} std(?:out|err) [FP]\S*+ ", FormatSpec("CRI", "{skip} {skip} {skip} {message}")),
    (r"<\d{1,3}>1 (?:\S++ ){5}- ", FormatSpec("syslog", "<" + "{skip} " * 7 + "{message}")),
    (r"<\d{1,3}>1 (?:\S++ ){5}\[.*?\] ", FormatSpec("syslog", "<{skip}] {message}")),
    (
        rf"(?:<\d{{1,3}}>)?(?:[A-Z][a-z]{{2}} [ \d]?\d [\d:.]++|{_ISO}) (?:\S+ )?[^\s:]++: ",
        FormatSpec("syslog", "{skip}: {message}"),
    ),
    (r"[\w.-]++ ++\| ", FormatSpec("Docker Compose", "{skip}| {message}")),
    (r"\[[\d;]++m[\w.-]++ ++\| ?\x1b\[0m", FormatSpec("Docker Compose", "{skip}\x1b[0m{message}")),
    (r"\[pod/[^\]]++\] ", FormatSpec("kubectl", "[pod/{skip}] {message}")),
    (rf"{_ISO} (?!\S++ {_PEER} \S++ -?\d++\.?\d*+ )", FormatSpec("Docker", "{skip} {message}")),
)
_HEROKU_TEMPLATES = (
    (rf"{_ISO} heroku\[router\]: ", "{time} heroku[router]: {logfmt}"),
    (rf"{_ISO} \S++ heroku(?:\[router\]|/router): ", "{time} {skip} heroku{skip}: {logfmt}"),
    (
        rf"(?:\d++ )?<\d{{1,3}}>1 {_ISO} \S++ heroku router ",
        "{skip}>1 {time} {skip} heroku router {logfmt}",
    ),
)
_FORMATS = (
    (
        rf"[a-z0-9]++ {_ISO} \S++ {_PEER} (?:\S++ ){{8}}\"",
        FormatSpec("ALB", "{skip} " + _AMAZON, has_url_hosts=True, duration_unit="s"),
    ),
    (
        rf"{_ISO} \S++ {_PEER} (?:\S++ ){{8}}\"",
        FormatSpec("ELB", _AMAZON, has_url_hosts=True, duration_unit="s"),
    ),
    (
        rf"{_S3_HEAD}(?:(?:{_QUOTED}|\S++) ){{15}}\S++ ",
        replace(_S3, template=_S3.template + " {skip} {skip} {skip} {skip} {host} {skip}"),
    ),
    (_S3_HEAD, _S3),
    (
        r"[A-Z_-]++\|\d{1,3}\|\d{13}\|\d++\|\d++\|",
        FormatSpec(
            "bunny.net",
            "{skip}|{status}|{time}|{skip}|{skip}|{client}|{referrer}|{target}|{skip}|{agent}|",
            has_url_hosts=True,
        ),
    ),
    (
        _PROXY_MANAGER_HEAD + _PROXY_MANAGER_TAIL,
        FormatSpec("Nginx Proxy Manager", "[{time}] " + _PROXY_MANAGER),
    ),
    (
        rf"{_PROXY_MANAGER_HEAD}\S++ (?:\S+, )*+\S++ {_PROXY_MANAGER_TAIL}",
        FormatSpec("Nginx Proxy Manager", "[{time}] {skip} {skip:,} " + _PROXY_MANAGER),
    ),
    (
        rf"\[{_ISO}\] {_QUOTED} \d++ \S++ \S++ \S++ {_QUOTED} \d",
        FormatSpec(
            "Istio",
            _TIME_REQUEST_STATUS
            + '{skip} "{skip}" '
            + _ENVOY
            + " {skip} {skip} {skip} {client:p} {skip}",
            duration_unit="ms",
        ),
    ),
    (
        rf"\[{_ISO}\] {_QUOTED} \d",
        FormatSpec("Envoy", _TIME_REQUEST_STATUS + "{skip} " + _ENVOY, duration_unit="ms"),
    ),
    (
        rf"{_PEER}{_BRACKETED}\S++ \S++ (?:[+-]?\d++/){{4}}",
        FormatSpec("HAProxy", _HAPROXY, has_url_hosts=True, duration_unit="ms"),
    ),
    (
        r"\[\d[^\]]{9,40}+\] \S++ (?:TLS|SSL|-)\S*+ \S++ \"",
        FormatSpec("Apache SSL request", '[{time}] {client} {skip} {skip} "{request}"'),
    ),
    (
        rf"\S++ - \[[^\]]*+\] - {_COMMON} {_QUOTED} {_QUOTED} \d++ [\d.]++ ",
        FormatSpec("ingress-nginx", _OLD_INGRESS + _INGRESS_TIMING, duration_unit="s"),
    ),
    (rf"\S++ - \[[^\]]*+\] - \S++{_BRACKETED}\"", FormatSpec("ingress-nginx", _OLD_INGRESS)),
    (
        rf"{_COMMON} {_QUOTED} {_QUOTED} \d++ [\d.]++ \[",
        FormatSpec(
            "ingress-nginx", "{prefix} " + _INGRESS_TAIL + _INGRESS_TIMING, duration_unit="s"
        ),
    ),
    (
        rf"{_COMMON} (?:(?:-|{_QUOTED}) ){{2}}\d++ .* \d++ms$",
        FormatSpec(
            "Traefik",
            "{prefix} "
            + _TIME_REQUEST_STATUS
            + "{skip} {referrer:q} {agent:q} {skip:-1} {duration}",
        ),
    ),
    (
        rf'{_COMMON} "?[\w-]++(?:\.[\w-]++)*\.[a-z]++(?::\d++)?"? {_QUOTED} "',
        FormatSpec(
            "combined with a host",
            "{prefix} " + _TIME_REQUEST_STATUS + "{skip} {host:q} " + _REFERRER_AGENT + "{extra}",
        ),
    ),
    (
        rf'{_HEAD}{_QUOTED} \S++ \S*+ [^"]++"(?:-|[\w-]++://[^"]*+)?" "',
        FormatSpec(
            "combined with more fields",
            "{prefix} " + _TIME_REQUEST_STATUS + "{skip} " + _REFERRER_AGENT + "{extra}",
        ),
    ),
    # Varnish logs every target as an absolute URL. Elsewhere, that is a scan for open proxies.
    (
        rf'{_HEAD}"[A-Z]++ https?://',
        FormatSpec(COMBINED.name, _COMBINED, has_url_hosts=True, requires_absolute_url=True),
    ),
    (rf'{_HEAD}"', COMBINED),
)

WRAPPERS = [(re.compile(regex.encode()), spec) for regex, spec in _WRAPPERS]
FORMATS = [(re.compile(regex.encode()), spec) for regex, spec in _FORMATS]
HEROKU_TEMPLATES = [(re.compile(regex.encode()), text) for regex, text in _HEROKU_TEMPLATES]
