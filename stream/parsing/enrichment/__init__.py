"""Turn the fields of a line into a hit: its page, request kind, client and visitor id."""
