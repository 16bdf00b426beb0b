"""Messages that explain why a line was rejected, or why a file cannot be parsed."""

import re
from codecs import BOM_UTF8

from stream.parsing.tokenizer.fields import ParseStatus
from stream.parsing.tokenizer.json_document import DOCUMENT_START
from stream.parsing.tokenizer.lines import MAX_LINE_BYTES

MAX_MASKED_CHARACTERS = 200
EXCLUDED = "excluded by the settings"
OTHER_HOST = "for a host that is not one of the sites"
REASONS = {
    ParseStatus.BLANK: "blank",
    ParseStatus.COMMENT: "a comment or header",
    ParseStatus.NOT_HTTP: "a connection that is not HTTP",
    ParseStatus.INTERNAL: "not a visitor's request, such as a CDN's subrequest",
    ParseStatus.FRAGMENT: "a part of a split line, joined to its last part",
    ParseStatus.REPEATED: "a further line of the same request",
    ParseStatus.TOO_LONG: f"longer than {MAX_LINE_BYTES >> 10} KiB",
    ParseStatus.FORMAT_MISMATCH: "not laid out as an access log line",
    ParseStatus.INVALID_STATUS: "no three-digit status",
    ParseStatus.INVALID_TIME: "no valid time, such as [21/Jan/2000:15:04:41 -0600]",
}

BARE_CR_MESSAGE = "has bare carriage returns for line ends; save it with LF or CRLF"
_BARE_CR = re.compile(rb"\A[^\n\r]*+\r++[^\n\r]")
_ADVICE = "Set `log_format` to the server's own log_format or LogFormat line"
_CAUSES = (
    (rb"\APK\x03\x04", "is a zip archive; pass its path to `analyze`, or extract it"),
    (rb"\A(?:\xff\xfe|\xfe\xff)", "is UTF-16 text; save it as UTF-8"),
    (rb"[\x00-\x08\x0e-\x1a]", "is a binary file, not a log"),
    (_BARE_CR.pattern, BARE_CR_MESSAGE),
    (
        rb"\[(?:\w+:)?(?:error|warn|notice|crit)\]",
        "looks like an error log; Clicksift reads access logs",
    ),
    (
        DOCUMENT_START.pattern,
        "is a JSON document, which only `analyze` and `doctor` read; for a live log, write one "
        "object per line",
    ),
    (rb"\thttp\.log\.access", "is in Caddy's console format; set `format json` in its log block"),
    (
        rb"\A\s*+\{",
        f"holds JSON in which no known keys give a valid time, path and status. {_ADVICE}",
    ),
    (
        rb"(?m)^#Fields:",
        "is a W3C extended log whose lines do not match its #Fields, or lack a date, time or path",
    ),
    (
        rb"\A\d{4}-\d\d-\d\d\s\d\d:\d\d:\d\d\s.{0,80}\s(?:GET|POST)\s/",
        "looks like a W3C extended log without its #Fields line; put that line first",
    ),
)


def explain_parse_failure(
    name: str, lines: bytes, parse_status: ParseStatus, has_log_format: bool
) -> str:
    """Return the error message for the unparseable file `name`, which starts with `lines`."""
    head = lines[:4096].removeprefix(BOM_UTF8)
    for pattern, cause in _CAUSES:
        if re.search(pattern, head):
            return f"{name} {cause}"
    example = next((line for line in head.splitlines() if line.strip()), b"")
    problem = "does not match `log_format`" if has_log_format else "is in an unknown format"
    return (
        f"{name} {problem} ({REASONS[parse_status]}). {_ADVICE}. "
        f"With letters and digits masked, it starts: {mask_line(example)}"
    )


def has_bare_carriage_returns(lines: bytes) -> bool:
    """Return whether the first line is several lines that end with CR. Only one would parse."""
    return bool(_BARE_CR.match(lines))


def mask_line(line: bytes) -> str:
    """Mask letters as ``a``, digits as ``9``, and bytes outside printable ASCII as ``?``."""
    masked = re.sub(rb"[0-9]", b"9", re.sub(rb"[A-Za-z]", b"a", line[:MAX_MASKED_CHARACTERS]))
    return re.sub(rb"[^ -~]", b"?", masked).decode()
