from schemas.hits import EMPTY_HITS
from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK
from stream.core.reorder import ReorderBuffer
from stream.parsing.parser import LogParser
from tests.support.traffic import make_line


def test_the_reorder_buffer_releases_hits_in_order_and_only_before_the_watermark():
    lines = [make_line(event_time, f"/{n}") for n, event_time in enumerate([5, 1, 5, 9, 3])]
    (hits,) = LogParser(Settings(), b"key").process("1", "log", "".join(lines).encode()).values()
    buffer, first = ReorderBuffer(), int(hits.rows["event_time"].min())
    assert len(buffer.process(hits[:2], first)) == 0
    assert buffer.process(hits[2:], first + 8).decode_column("target") == ["/1", "/4", "/0", "/2"]
    assert buffer.process(EMPTY_HITS, MAX_WATERMARK).decode_column("target") == ["/3"]
