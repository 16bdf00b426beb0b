"""The syntax by which a forwarded-for header is recognized in an unnamed field."""

import re

PRIVATE_PREFIXES = (b"10.", b"127.", b"192.168.", *(b"172.%d." % octet for octet in range(16, 32)))
_IPV4 = rb"\d{1,3}(?:\.\d{1,3}){3}"
_IPV6 = rb"[0-9a-fA-F]{0,4}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:.]{1,39}+"
_ADDRESS = rb"(?:%s(?::\d{1,5})?|%s|\[%s\](?::\d{1,5})?)" % (_IPV4, _IPV6, _IPV6)
ADDRESS_LIST = rb"%s(?:, ?(?:%s|unknown))*+" % (_ADDRESS, _ADDRESS)
"""A regex for a comma-separated list of addresses, which may have ports."""
UPSTREAM_ADDRESS = rb"(?:%s)[\d.]++:|%s:(?:\d{1,3}|8000|8080|8443)\b|\[(?:::1|f[cde][\w:]++)\]" % (
    b"|".join(map(re.escape, PRIVATE_PREFIXES)),
    _IPV4,
)
"""A regex for the start of a backend's address: private with a port, or with a server's port."""
