"""Benchmarks the miners against pyfim, prefixspan and effspm, as CPU time ratios in one run.

Usage: ``python -m bench.mining DATA_DIRECTORY [itemsets | sequences | slides]...``

The directory holds the standard data sets bms2, kosarak-70k and msnbc-32k, as NAME.txt.gz. The
peers are installed into the user's cache directory, and need C and C++ compilers.

Each side starts from a text file with one record per line, and ends with a Python list of the
patterns. Two further ratios exclude parts of the work: "from lists" starts both sides from lists of
item names and stops Clicksift at its arrays, and "search" also excludes Clicksift's encoding of the
names. A slide starts from lists of names. The run fails unless both sides agree.
"""

import argparse
import gc
import gzip
import multiprocessing
import signal
import sys
import time
from functools import partial
from importlib import import_module
from itertools import pairwise
from operator import add
from pathlib import Path
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory

from bench import peers
from clicksift.mine_input import read_records
from stream.mining.incremental import update_counts
from stream.mining.records import encode_itemsets, encode_sequences
from stream.mining.tree import discover_patterns

PEERS = {"fim": "pyfim==6.28", "prefixspan": "prefixspan==0.5.2", "effspm": "effspm==1.0.0"}
MIN_COUNTS = {"bms2": (60, 60), "kosarak-70k": (105, 105), "msnbc-32k": (100, 1600)}
"""The minimum count of each data set, for itemsets and for sequences."""
EFFSPM_MINERS = ("HTMiner", "PrefixProjection", "BTMiner")
PATTERN_BUDGET = 1_000_000
RUN_COUNT = 5
PEER_TIMEOUT_S = 100
SLIDE_COUNT, REMINED_SLIDE_COUNT = 60, 6


def import_peer(module):
    peers.install_packages(PEERS[module], without_dependencies=False)
    return import_module(module)


def measure_cpu_time(job, run_count=RUN_COUNT):
    """Return the minimum CPU time of `run_count` calls of `job`, and its result."""
    seconds = []
    for _ in range(run_count):
        result = None
        gc.collect()
        gc.disable()
        start_s = time.process_time()
        result = job()
        seconds.append(time.process_time() - start_s)
        gc.enable()
    return min(seconds), result


def read_rows(file):
    return [line.split() for line in file.read_text().splitlines()]


def list_patterns(result):
    """Return the items and count of each pattern of `result`, in the peers' format."""
    tree, patterns = result.tree, [()]
    names, begin = [(name,) for name in tree.names], 1
    while begin < len(tree.steps):
        level = slice(begin, begin := tree.first_child[begin])
        prefixes = map(patterns.__getitem__, tree.parents[level].tolist())
        patterns += map(add, prefixes, map(names.__getitem__, (tree.steps[level] // 2).tolist()))
    return list(zip(patterns, result.counts.tolist(), strict=True))[1:]


def run_clicksift(file, kind, min_count):
    """Return the CPU seconds (total, from lists, search only) and the patterns."""
    total_s, patterns = measure_cpu_time(
        lambda: list_patterns(
            discover_patterns(read_records(file, kind), min_count, PATTERN_BUDGET)
        )
    )
    rows = read_rows(Path(file))
    encode, lists = encode_itemsets, rows
    if kind == "sequence":
        encode, lists = encode_sequences, [[row] for row in rows]
    encode_s, records = measure_cpu_time(partial(encode, lists))
    search_s, _ = measure_cpu_time(partial(discover_patterns, records, min_count, PATTERN_BUDGET))
    return (total_s, encode_s + search_s, search_s), patterns


def require_agreement(is_equal):
    if not is_equal:
        sys.exit("the miners disagree")


def index_by_itemset(patterns):
    return {frozenset(items): count for items, count in patterns}


def run_pyfim(get_rows, min_count):
    """Return the CPU seconds and the patterns of the faster of Eclat and FP-growth."""
    miners = import_peer("fim").eclat, import_peer("fim").fpgrowth
    runs = (
        measure_cpu_time(lambda f=f: f(get_rows(), target="s", supp=-min_count)) for f in miners
    )
    return min(runs, key=lambda run: run[0])


def compute_ratios(our_seconds, peer_s, from_lists_s):
    """Return both total times, then the peer's time over each of `our_seconds`."""
    total_s, lists_s, search_s = our_seconds
    return total_s, peer_s, peer_s / total_s, from_lists_s / lists_s, from_lists_s / search_s


def benchmark_itemsets(file, min_count, _):
    seconds, patterns = run_clicksift(str(file), "itemset", min_count)
    peer_s, peer_patterns = run_pyfim(partial(read_rows, file), min_count)
    require_agreement(index_by_itemset(patterns) == index_by_itemset(peer_patterns))
    rows = read_rows(file)
    yield (
        "itemsets, pyfim",
        len(patterns),
        *compute_ratios(seconds, peer_s, run_pyfim(lambda: rows, min_count)[0]),
    )


def benchmark_sequences(file, _, min_count):
    seconds, patterns = run_clicksift(str(file), "sequence", min_count)
    read_s, rows = measure_cpu_time(partial(read_rows, file))
    miner = import_peer("prefixspan").PrefixSpan
    runs = run_in_subprocess(lambda: miner(rows).frequent(min_count), PEER_TIMEOUT_S)
    mining_s = PEER_TIMEOUT_S
    if runs:
        ((mining_s, peer_patterns),) = runs
        require_agreement(dict(patterns) == {tuple(items): count for count, items in peer_patterns})
    else:
        print(
            f"prefixspan did not finish {file.name} in {PEER_TIMEOUT_S} s: its ratios are bounds."
        )
    yield (
        "sequences, prefixspan",
        len(patterns),
        *compute_ratios(seconds, read_s + mining_s, mining_s),
    )
    peer_s, peer_patterns = run_effspm(file, rows, min_count)
    require_agreement({items for items, _ in patterns if len(items) > 1} == peer_patterns)
    yield "sequences, effspm", len(patterns), seconds[0], peer_s, peer_s / seconds[0]


def run_effspm(file, rows, min_count):
    """Return the time and patterns of effspm's fastest miner. It omits counts and single items.

    effspm has an advantage: its input has only the frequent items, numbered from 1.
    """
    names = discover_patterns(encode_itemsets(rows), min_count, PATTERN_BUDGET, 1).tree.names
    words = {name: str(-number) for number, name in enumerate(names, 1)}
    lines = (" ".join(filter(None, map(words.get, row))) for row in rows)
    (input_file := file.with_suffix(".effspm")).write_text(
        "".join(f"{line}\n" for line in lines if line)
    )
    runs = []
    for name in EFFSPM_MINERS:
        job = partial(getattr(import_peer("effspm"), name), str(input_file), min_count)
        runs += run_in_subprocess(job, min((seconds for seconds, _ in runs), default=0))
    seconds, result = min(runs, key=lambda run: run[0])
    return seconds, {tuple(names[-item - 1] for item in items) for items in result["patterns"]}


def run_in_subprocess(job, timeout_s):
    """Return a list of one timed run of `job`, or [] if it crashes or exceeds `timeout_s`."""

    def run_child():
        signal.setitimer(signal.ITIMER_PROF, timeout_s)
        outcome = measure_cpu_time(job, run_count=1)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sender.send(outcome)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run_child)
    child.start()
    sender.close()
    try:
        return [receiver.recv()]
    except EOFError:
        return []
    finally:
        child.join()


def benchmark_slides(file, min_count, _):
    """Slide a window of half the data set over the other half, with one discovery."""
    rows = read_rows(file)
    boundaries = [len(rows) * number // (2 * SLIDE_COUNT) for number in range(2 * SLIDE_COUNT + 1)]
    parts = [rows[begin:end] for begin, end in pairwise(boundaries)]

    def advance_window():
        states = [
            discover_patterns(
                encode_itemsets(rows[: boundaries[SLIDE_COUNT]]), min_count, PATTERN_BUDGET
            )
        ]
        for leaving, entering in zip(parts, parts[SLIDE_COUNT:], strict=False):
            states.append(
                update_counts(states[-1], encode_itemsets(entering), encode_itemsets(leaving))
            )
        return states

    total_s, states = measure_cpu_time(advance_window)
    peer_times = []
    for slide in range(0, SLIDE_COUNT + 1, SLIDE_COUNT // REMINED_SLIDE_COUNT):
        window = rows[boundaries[slide] : boundaries[slide + SLIDE_COUNT]]
        seconds, peer_patterns = run_pyfim(lambda window=window: window, min_count)
        tracked = index_by_itemset(list_patterns(states[slide]))
        peer_patterns = index_by_itemset(peer_patterns)
        require_agreement(slide or tracked == peer_patterns)
        require_agreement(
            all(peer_patterns.get(items, 0) == (n >= min_count) * n for items, n in tracked.items())
        )
        peer_times.append(seconds)
    slide_s, peer_s = total_s / SLIDE_COUNT, fmean(peer_times)
    yield "one slide, pyfim", len(tracked), slide_s, peer_s, peer_s / slide_s


def print_results(job, files):
    """Run `job` on each of `files`, and print table rows and their geometric means."""
    by_label = {}
    for name, file in files.items():
        for label, patterns, our_s, peer_s, *ratios in job(file, *MIN_COUNTS[name]):
            by_label.setdefault(label, []).append(ratios)
            formatted = " | ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"| {label} | {name} | {patterns:,} | {our_s:.4f} | {peer_s:.3f} | {formatted} |")
    for label, rows in by_label.items():
        means = " | ".join(f"{geometric_mean(column):.2f}" for column in zip(*rows, strict=True))
        print(f"| {label} | geometric mean | | | | {means} |", flush=True)


def main():
    jobs = {
        "itemsets": benchmark_itemsets,
        "sequences": benchmark_sequences,
        "slides": benchmark_slides,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory of the standard data sets")
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(jobs)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(jobs):
        parser.error(f"there is no job {unknown.pop()}")
    with TemporaryDirectory() as directory:
        files = {name: Path(directory, name) for name in MIN_COUNTS}
        for name, file in files.items():
            if not (archive := arguments.data / f"{name}.txt.gz").is_file():
                parser.error(f"{archive} is missing")
            file.write_bytes(gzip.decompress(archive.read_bytes()).replace(b" -1", b""))
        print("| Job, peer | Set | Patterns | CPU s | Peer's | Ratio | From lists | Search |")
        for name in arguments.jobs or jobs:
            print_results(jobs[name], files)


if __name__ == "__main__":
    main()
