"""Per-server instructions for logging each useful field, in formats that need no setting."""

NGINX_FORMAT = (
    "log_format clicksift '$host $remote_addr - $remote_user [$time_local] \"$request\" $status '\n"
    '    \'$body_bytes_sent "$http_referer" "$http_user_agent" "$http_x_forwarded_for" \'\n'
    '    \'"$http_sec_purpose" "uid=$cookie_NAME" rt=$request_time\';'
)
APACHE_FORMAT = (
    r'LogFormat "%v %a %l %u %t \"%r\" %>s %b \"%{Referer}i\" \"%{User-Agent}i\" '
    r'\"%{X-Forwarded-For}i\" \"%{Sec-Purpose}i\" \"uid=%{NAME}C\" rt=%Dus" clicksift'
)
FULL_FORMATS = {
    "nginx": f"{NGINX_FORMAT}\naccess_log /var/log/nginx/access.log clicksift;",
    "Apache": f"{APACHE_FORMAT}\nCustomLog /var/log/apache2/access.log clicksift",
}

_SERVERS_BY_FORMAT = {
    "combined": ("nginx", "Apache"),
    "combined with a host": ("nginx", "Apache"),
    "combined with more fields": ("nginx", "Apache"),
    "nginx log_format": ("nginx",),
    "Apache LogFormat": ("Apache",),
    "Apache SSL request": ("Apache",),
    "W3C extended": ("IIS",),
    "Traefik JSON": ("Traefik",),
    "Istio": ("Envoy",),
    "Envoy JSON": ("Envoy",),
    "ELB": ("AWS load balancer",),
    "ALB": ("AWS load balancer",),
    "CloudFront JSON": ("CloudFront",),
    "logfmt": ("JSON or logfmt",),
    "JSON": ("JSON or logfmt",),
}


def _format_instructions(template: str, **names: str) -> dict[str, str]:
    """Return `template` formatted with the server's name for each field in `names`."""
    return {field.replace("_", " "): template.format(name) for field, name in names.items()}


_READ_BACKEND_LOGS = "it cannot log this, so read the logs of the servers behind it"
_HEADERS = {"referrer": "Referer", "agent": "User-Agent"}
_W3C = {"referrer": "cs(Referer)", "agent": "cs(User-Agent)"}
_INSTRUCTIONS: dict[str, dict[str, str]] = {
    "JSON or logfmt": _format_instructions(
        "add the key `{0}`; in nginx its value is `${0}`",
        referrer="http_referer",
        agent="http_user_agent",
        host="host",
        cookie="http_cookie",
        proxy="http_x_forwarded_for",
        response_time="request_time",
    ),
    "ingress-nginx": {
        "host": "in the ConfigMap, begin `log-format-upstream` with `$host `",
        "proxy": 'in the ConfigMap, set `use-forwarded-headers: "true"` and `proxy-real-ip-cidr`; '
        "or give the Service `externalTrafficPolicy: Local`",
    },
    "Caddy": {
        "cookie": "set the global option `servers { log_credentials }`, which also logs the "
        "Authorization header",
        "proxy": "set the global option `servers { trusted_proxies static RANGE }`",
    },
    "Traefik": {
        **_format_instructions("pass `--accesslog.fields.headers.names.{}=keep`", **_HEADERS),
        "host": "pass `--accesslog.format=json`",
        "cookie": "pass `--accesslog.format=json --accesslog.fields.headers.names.Cookie=keep`",
        "proxy": "pass `--entryPoints.NAME.forwardedHeaders.trustedIPs=RANGE`",
    },
    "HAProxy": {
        **_format_instructions(
            "add `capture request header {} len 200` to the frontend",
            **_HEADERS,
            host="Host",
            proxy="X-Forwarded-For",
        ),
        "cookie": "add `capture cookie NAME= len 63` to the frontend",
    },
    "Envoy": _format_instructions(
        "log with a `json_format` that has `{}`",
        referrer='referer: "%REQ(REFERER)%"',
        agent='user_agent: "%REQ(USER-AGENT)%"',
        host='authority: "%REQ(:AUTHORITY)%"',
        response_time='duration: "%DURATION%"',
        cookie='cookie: "%REQ(COOKIE)%"',
        proxy='x_forwarded_for: "%REQ(X-FORWARDED-FOR)%"',
    ),
    "IIS": {
        **_format_instructions(
            "under Logging, Select Fields, tick `{}`",
            **_W3C,
            host="cs-host",
            cookie="cs(Cookie)",
            response_time="time-taken",
        ),
        "proxy": "under Logging, Select Fields, Add Field, add the request header X-Forwarded-For",
    },
    "CloudFront": {
        **_format_instructions(
            "select the log field `{}`",
            **_W3C,
            host="x-host-header",
            proxy="x-forwarded-for",
            response_time="time-taken",
        ),
        "cookie": "turn on cookie logging",
    },
    "Cloudflare Logpush": _format_instructions(
        "add `{}` to the job's fields",
        referrer="ClientRequestReferer",
        agent="ClientRequestUserAgent",
        host="ClientRequestHost",
        proxy="ClientIP",
        response_time="EdgeTimeToFirstByteMs",
    ),
    "Fastly": _format_instructions(
        "add `{}` to the log format",
        referrer='"request_referer": "%{json.escape(req.http.referer)}V"',
        agent='"request_user_agent": "%{json.escape(req.http.User-Agent)}V"',
        host='"host": "%{req.http.Host}V"',
        proxy='"client_ip": "%{req.http.Fastly-Client-IP}V"',
        response_time='"duration_us": %{time.elapsed.usec}V',
    ),
    "Fluent Bit": dict.fromkeys(
        ("host", "proxy", "response time"),
        "its stock parsers drop this, so remove the parser and ship the lines as they are",
    ),
    "Nginx Proxy Manager": {
        "response time": "in a custom `log_format`, append ` $request_time`, and copy that "
        "directive to the `log_format` setting",
        "proxy": "under a host's Advanced tab, add `set_real_ip_from RANGE;` and "
        "`real_ip_header X-Forwarded-For;`",
    },
    **{
        server: dict.fromkeys(fields, _READ_BACKEND_LOGS)
        for server, fields in {
            "AWS load balancer": ("referrer", "proxy"),
            "Azure Application Gateway": ("referrer", "proxy"),
            "Heroku router": ("referrer", "agent"),
            "Google Cloud": ("proxy",),
            "bunny.net": ("response time",),
        }.items()
    },
    "S3": {"proxy": "read the logs of the CDN in front of the bucket instead"},
    "Vercel": {"response time": "its log drains have none"},
}
SUBREQUEST_NOTES = {
    "Cloudflare Logpush": "if the site uses Workers, their subrequests double the page views. Add "
    "`ClientRequestSource` to the job's fields, and they are ignored.",
}
"""For a log without the field that marks a platform's own requests."""
PLATFORM_NOTES = {
    "Heroku router": "if the app also logs requests, read only the router's lines, as from "
    "`heroku logs --tail --source heroku --dyno router`.",
    "bunny.net": "it masks addresses by default, which merges visitors of one network and "
    "browser. It logs no method, so form posts count as page views.",
    "S3": "lines arrive hours late, and a few never do. Behind a CDN they show only its cache "
    "misses, so read the CDN's logs then.",
    "Google Cloud": "keep the backend service's logging sample rate at 1, or sessions lose views.",
    "Vercel": "give the drain every source but `build` and no sampling rule, or sessions lose "
    "views.",
}


def get_servers(format_name: str) -> tuple[str, ...]:
    """Return the servers that may have written the format `format_name`."""
    return _SERVERS_BY_FORMAT.get(format_name, (format_name,))


def get_instruction(server: str, field: str) -> str:
    """Return how to make `server` log `field`.

    `field` is ``referrer``, ``agent``, ``host``, ``cookie``, ``response time``, or ``proxy`` for
    the client behind one. The result is empty if that is unknown, or if `FULL_FORMATS` does it.
    """
    instruction = _INSTRUCTIONS.get(server, {}).get(field)
    return f"{server}: {instruction}." if instruction else ""
