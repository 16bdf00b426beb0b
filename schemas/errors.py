"""The exception type for errors that are reported to users."""


class UserError(Exception):
    """Bad input or settings. The message names the cause and is shown without a traceback."""
