"""Mining of frequent itemsets and MiDAS sequences, in given records, a window or a complete input.

To mine records of page names::

    from stream.mining.measures import summarize_result
    from stream.mining.records import encode_itemsets, encode_sequences
    from stream.mining.tree import FixedPatternCounter, discover_patterns

    sessions = encode_itemsets([["/", "/a"], ["/a", "/", "/b"]])
    visitors = encode_sequences([[["/", "/a"], ["/b"]], [["/", "/b"]]])  # lists of visits
    result = discover_patterns(sessions, min_count=2, budget=500, max_length=3)
    patterns = summarize_result(result).patterns

To count given patterns, build a `FixedPatternCounter` once and call it for each batch of records.
A pattern is a list of visits: `[pattern.pages]` for an itemset, `pattern.visits` for a sequence::

    counter = FixedPatternCounter("sequence", [[["/"], ["/b"]], [["/", "/b"]]])
    counter.count_patterns(visitors)  # array([1, 1])

`session_records` defines the records of sessions and visitors. `window.WindowMiner` is the stage,
and `batch.mine_batch` mines all sessions of a complete input.
"""
