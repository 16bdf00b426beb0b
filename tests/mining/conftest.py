import pytest

from stream.mining import session_records
from stream.sessions import visit_pages


@pytest.fixture
def small_history_limits(monkeypatch):
    """Lower the history limits so that random sessions reach them and the oracle stays fast."""
    monkeypatch.setattr(visit_pages, "MAX_VISIT_PAGES", 2)
    monkeypatch.setattr(session_records, "MAX_HISTORY_VISITS", 4)
    monkeypatch.setattr(session_records, "MAX_HISTORY_PAGES", 6)
