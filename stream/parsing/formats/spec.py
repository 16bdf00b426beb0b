"""Log format specifications. They are plain data, so a source can store them as state.

In a template, ``{name}`` is a `LogField` and all other text is a delimiter. Options follow a colon:
- ``?``: the line may end here.
- ``q``: the field may be quoted.
- ``p``: the field ends with a port.
- ``,``: the field is a list with a space after each comma.
- ``~``: a long line may be truncated in this field.
- A positive number: the number of spaces inside the field.
- A negative number: the number of spaces between the field and the end of the line.
"""

from msgspec import Struct

from stream.parsing.tokenizer.log_field import LogField

type KeyPath = tuple[str, ...]


class FormatSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The specification of a log format, or of a wrapper around one."""

    name: str
    template: str
    keys: tuple[tuple[KeyPath, str], ...] = ()
    """The path and the field name of each value to read from ``{json}`` or ``{logfmt}``."""
    escapes: tuple[str, ...] = ()
    time_format: str = ""
    """The `strptime` format of a non-standard timestamp."""
    is_utc: bool = False
    """The format defines times without a zone as UTC."""
    has_url_hosts: bool = False
    """Request targets are absolute URLs, whose host identifies the site."""
    origin: str = ""
    """`FROM_SETTINGS`, `FROM_HEADER`, or empty for a detected format."""
    requires_absolute_url: bool = False
    """A line whose target is a plain path does not match the format."""
    duration_unit: str = ""
    """The unit of a response time that states none: ``s``, ``ms``, ``us`` or ``ns``."""
    internal_requests: tuple[str, str] | None = None
    """A field name, and a regex for its values in the lines that are not a visitor's request."""
    omits_zero_status: bool = False
    """A line without a status is a request that got no response."""


FROM_SETTINGS = "settings"
FROM_HEADER = "header"

type FormatStack = tuple[FormatSpec, ...]
"""The wrappers of a line, outermost first, followed by its format."""


def format_placeholder(field: LogField, options: str = "") -> str:
    """Return the template placeholder for `field` with `options`."""
    return f"{{{field.name.lower()}:{options}}}"
