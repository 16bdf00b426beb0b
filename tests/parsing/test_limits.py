"""Oversized input leaves bounded state. `python -m bench.formats --limits` runs at full size."""

import gzip
import lzma

import pytest

from agents.batch import driver
from agents.batch.listing import get_file_sizes
from schemas.errors import UserError
from schemas.settings.pipeline import Settings
from stream.core import cache
from stream.parsing import source
from stream.parsing.tokenizer.lines import MAX_LINE_BYTES, LineSplitter
from stream.pipeline.embedded import EmbeddedPipeline
from tests.support.parsing import ParsedLog, format_combined
from tests.support.traffic import CollectingSink

LINE = format_combined().encode()


def test_an_overlong_line_is_truncated():
    splitter = LineSplitter()
    assert not any(splitter.feed_bytes(b"a" * 1_000_000) for _ in range(20))
    lines = splitter.feed_bytes(b"\n" + LINE + b"\n")
    assert len(lines) < MAX_LINE_BYTES + 2 * len(LINE)
    assert ParsedLog(*lines.splitlines()).outcomes == {"page": 1, "unparsed": 1}


def test_a_memo_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 100 * cache.ENTRY_OVERHEAD_BYTES)
    doubled = cache.MemoCache(lambda text: text * 2)
    assert [doubled[str(n)] for n in range(1000)] == [str(n) * 2 for n in range(1000)]
    assert len(doubled) <= 101


def capture_rejection(path, content):
    """Analyze `content`, which must be rejected. Return the message and the number of
    lines read.
    """
    path.write_bytes(content)
    pipeline = EmbeddedPipeline(Settings(), b"key", CollectingSink(), live=False)
    with pytest.raises(UserError) as raised:
        driver.process_files(pipeline, get_file_sizes([str(path)]), lambda share: None)
    return str(raised.value), sum(pipeline.parser.outcomes.values())


def test_a_decompression_bomb_is_rejected_early(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_UNPARSED_LINES", 1000)
    monkeypatch.setattr("agents.batch.file_merge.BLOCK_BYTES", 10_000)
    bomb = gzip.compress((b"\0" * 15 + b"\x7f\n") * 10_000) * 1000
    message, line_count = capture_rejection(tmp_path / "bomb.gz", bomb)
    assert "binary" in message
    assert line_count < 2000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(LINE * 9)[:-20], "cut short"),
        (lzma.compress(LINE)[:30] + bytes(60), "damaged"),
        (LINE + b"\r" + LINE, "carriage returns"),
        (b"\n\n", "empty"),
    ],
    ids=range(4),
)
def test_a_corrupt_or_empty_file_is_rejected(tmp_path, content, cause):
    assert cause in capture_rejection(tmp_path / "access.log", content)[0]
