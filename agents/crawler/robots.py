"""The rules of a robots.txt file (RFC 9309) that apply to this crawler, parsed by Protego."""

import re

from protego import Protego
from yarl import URL

PRODUCT_TOKEN = "clicksift"
_VERSIONED_TOKEN = re.compile(rf"^([ \t]*user-agent[ \t]*:[ \t]*{PRODUCT_TOKEN})/\S*", re.I | re.M)


class RobotsRules:
    """The longest matching rule decides, and Allow wins a tie. Empty `text` allows everything."""

    def __init__(self, text: str = "") -> None:
        # Protego would ignore a group for "clicksift/1.0", which is meant for this crawler.
        self._parser = Protego.parse(_VERSIONED_TOKEN.sub(r"\1", text))
        self.crawl_delay_s = self._parser.crawl_delay(PRODUCT_TOKEN) or 0.0

    def is_allowed(self, url: URL) -> bool:
        """Return whether the crawler may request `url`. Only its path and query matter."""
        return self._parser.can_fetch(str(url), PRODUCT_TOKEN)
