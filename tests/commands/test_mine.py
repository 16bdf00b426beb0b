import gzip
import subprocess
import sys

import pytest
from click.testing import CliRunner

from clicksift.cli import app
from clicksift.mine_input import read_records
from schemas.errors import UserError
from stream.mining.tree import discover_patterns
from tests.support.commands import parse_json_lines, run_clicksift

PLAIN_RECORDS = b"a b c\na b\nb a\nd\n"


@pytest.fixture
def run_mine(tmp_path):
    def invoke_command(kind, content, *options):
        (tmp_path / "records").write_bytes(content)
        arguments = ["mine", kind, str(tmp_path / "records"), *options]
        return parse_json_lines(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    return invoke_command


def test_itemsets_from_standard_input():
    process = run_clicksift("mine", "itemsets", "-", "--min-count", 2, input=PLAIN_RECORDS.decode())
    assert parse_json_lines(process.stdout)[2:] == [
        {
            "kind": "itemset",
            "level": "page",
            "pages": ["a", "b"],
            "count": 3,
            "support": 0.75,
            "confidence": 1.0,
            "interest": 4 / 3,
            "surprise": 0.0,
            "rules": [{"given": "a", "confidence": 1.0}, {"given": "b", "confidence": 1.0}],
        }
    ]


def test_spmf_visits_and_records(run_mine):
    content = b"@CONVERTED_FROM_TEXT\n# note\n1 2 -1 3 -1 -2\n1 2 -1 -1 3 -2 4 -1 -2\n"
    (pattern,) = run_mine("sequences", content, "--min-count", "2", "--prune", "partial")
    assert (pattern["visits"], pattern["support"]) == ([["1", "2"], ["3"]], 2 / 3)
    (pattern,) = run_mine("itemsets", content, "--min-count", "2", "--prune", "full")
    assert pattern["pages"] == ["1", "2", "3"]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + PLAIN_RECORDS,
        PLAIN_RECORDS.replace(b"\n", b"\r\n"),
        PLAIN_RECORDS.replace(b"\n", b"\r"),
        PLAIN_RECORDS.replace(b"\n", b" \n\t\n"),
        PLAIN_RECORDS.replace(b" ", b"\t"),
        PLAIN_RECORDS.rstrip(),
        PLAIN_RECORDS.replace(b" ", "\N{NO-BREAK SPACE}".encode()),
        b" # a b\r" + PLAIN_RECORDS.replace(b"\n", b" -2\n@b\n"),
        gzip.compress(PLAIN_RECORDS, mtime=0),
    ],
)
def test_equivalent_encodings_give_the_same_patterns(run_mine, content):
    assert run_mine("sequences", content) == run_mine("sequences", PLAIN_RECORDS) != []


def test_thresholds(run_mine):
    def count_patterns(*options):
        return len(run_mine("itemsets", b"a\n" * 198 + b"a b\nb c\n", *options))

    assert [
        count_patterns(),
        count_patterns("--min-count", "1"),
        count_patterns("--min-support", "0.5"),
    ] == [2, 5, 1]
    assert count_patterns("--min-count", "1", "--min-support", "0.5") == 1
    assert count_patterns("--min-count", "9" * 30) == 0


def test_an_item_may_contain_a_comma(run_mine):
    assert run_mine("itemsets", b"/a,b /c\n")[-1]["pages"] == ["/a,b", "/c"]


@pytest.mark.parametrize(
    ("kind", "content", "options", "cause"),
    [
        ("itemsets", b"", [], "no records"),
        ("itemsets", b"\n# only a note\n-1 -2\n", [], "no records"),
        ("itemsets", b"\x7fELF\0\0", [], "binary"),
        ("itemsets", b"a\ncaf\xe9\n", [], "not UTF-8.*line 2"),
        ("itemsets", b"a,b\nb,c\n", [], "commas"),
        ("itemsets", b"a; b\nb; c\n", [], "semicolons"),
        ("itemsets", gzip.compress(PLAIN_RECORDS, mtime=0)[:-12], [], "cut short"),
        ("rules", PLAIN_RECORDS, [], "itemsets or sequences"),
        ("itemsets", PLAIN_RECORDS, ["--prune", "all"], "partial or full"),
        ("itemsets", PLAIN_RECORDS, ["--min-support", "5"], "--min-support"),
        ("itemsets", PLAIN_RECORDS, ["--min-support", "nan"], "--min-support"),
        ("itemsets", PLAIN_RECORDS, ["--min-count", "0"], "--min-count"),
        ("itemsets", b" ".join(b"%d" % n for n in range(60)), [], "more than 1,000,000 patterns"),
    ],
)
def test_bad_input_names_its_cause(run_mine, kind, content, options, cause):
    with pytest.raises(UserError, match=cause):
        run_mine(kind, content, *options)


def test_a_missing_file_is_named(tmp_path):
    process = run_clicksift("mine", "itemsets", tmp_path / "absent", check=False)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "absent: No such file" in process.stderr


def test_a_closed_pipe_prints_no_error(tmp_path):
    (tmp_path / "records").write_text(" ".join("abcdefghijklmn"))
    command = [sys.executable, "-m", "clicksift", "mine", "itemsets", tmp_path / "records"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("name", "kind", "min_count", "published"),
    [
        ("bms2", "itemset", 60, (77_512, 46_626, 4_506_018)),
        ("kosarak-70k", "itemset", 105, (69_999, 155_652, 19_855_250)),
        ("msnbc-32k", "itemset", 100, (31_790, 12_098, 5_426_898)),
        ("msnbc-32k", "sequence", 1_600, (31_790, 1_463, 4_234_595)),
    ],
)
def test_the_standard_benchmarks(shared_data, name, kind, min_count, published):
    records = read_records(str(shared_data / "mining" / f"{name}.txt.gz"), kind)
    counts = discover_patterns(records, min_count, 10**6).counts
    assert (counts[0], len(counts) - 1, counts[1:].sum()) == published


def test_templates_lengths_and_confidence(run_mine):
    def mine_visits(*options):
        content = b"a b -1 c\na b -1 c\na -1 b\na -1 b\nc\n"
        return [p["visits"] for p in run_mine("sequences", content, "--min-count", "2", *options)]

    assert mine_visits("--template", "a ; * , ?", "--template", "^* ; c") == [[["a"], ["b"]]]
    assert mine_visits("--min-length", "2", "--min-confidence", "0.6") == [[["a", "b"], ["c"]]]
    assert mine_visits("--max-length", "1", "--min-confidence", "0.7") == [[["a"]], [["b"]]]
    with pytest.raises(UserError, match="column 4 of the template"):
        mine_visits("--template", "a |")
    with pytest.raises(UserError, match="cannot exceed --max-length"):
        mine_visits("--min-length", "3", "--max-length", "2")
