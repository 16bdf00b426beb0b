import json
import os

import pytest
from click.testing import CliRunner

from clicksift.commands.simulate import simulate
from schemas.errors import UserError
from tests.support.commands import parse_json_lines, run_clicksift


def test_output_depends_only_on_the_seed():
    def simulate_log(seed, hash_seed):
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return run_clicksift("simulate", "--lines", 3000, "--seed", seed, env=environment).stdout

    assert simulate_log(1, "1") == simulate_log(1, "2") != simulate_log(2, "1")


def test_the_truth_files_describe_the_log(tmp_path):
    log, truth = tmp_path / "access.log", tmp_path / "truth.jsonl"
    change = "lose:page=/cart,to=/checkout,share=0.7,start=30m,end=2026-01-05T13:00"
    options = ("--start", "2026-01-05T12:00", "--duration", "1h", "--change", change)
    run_clicksift("simulate", "--out", log, "--truth", truth, *options)
    summary = json.loads((tmp_path / "truth.summary.json").read_text())
    sessions = parse_json_lines(truth.read_text())
    assert summary["lines"] == len(log.read_text().splitlines())
    assert summary["sessions"] == len(sessions)
    assert summary["changes"] == [
        {
            "kind": "lose",
            "page": "/cart",
            "to": "/checkout",
            "share": 0.7,
            "device": None,
            "browser": None,
            "start": "2026-01-05T12:30:00Z",
            "end": "2026-01-05T13:00:00Z",
        }
    ]
    assert all(view["cached"] == ("traced" in view) for s in sessions for view in s["views"])


def test_records_come_with_their_navigations(tmp_path):
    result = run_clicksift("simulate", "--records", 50, "--truth", tmp_path / "planted.jsonl")
    assert len(result.stdout.splitlines()) == 50
    assert sum(n["planted"] for n in parse_json_lines((tmp_path / "planted.jsonl").read_text())) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--lines 0", "1 or more"),
        ("--lines 5 --duration 1h", "not both"),
        ("--duration soon", "not a duration"),
        ("--duration 0s", "a second or more"),
        ("--rate nan", "sessions an hour"),
        ("--start yesterday", "not a time"),
        ("--start 1900-01-01", "1970"),
        ("--shape ring", "no shape 'ring'"),
        ("--pages 99", "100 to 100,000"),
        ("--urls flat", "needs the shape catalog or news"),
        ("--shape news --urls deep", "no URL scheme 'deep'"),
        ("--shape news --add-to-cart fetch", "needs the shape catalog"),
        ("--common --response-times", "combined format"),
        ("--change fail:target=pay,status=200,start=1h", "400 to 599"),
        ("--change fail:target=/shop/*,status=500,start=1h", "no page /shop/*"),
        ("--change slow:target=cart,seconds=0,start=1h", "above 0"),
        ("--change drop:share=0.5,source=paid,start=1h", "no source 'paid'"),
        ("--change crowd:factor=1,start=1h", "above 1"),
        ("--change robots:type=toaster,start=1h", "no robot type"),
        ("--change lose:page=/cart,to=/,share=1,browser=Chrome,start=1h", "Chrome 132"),
        ("--common --cookies", "combined format"),
        ("--records 0", "at least one visitor"),
        ("--records 5 --visits 0.5", "1 to 1000"),
        ("--records 5 --rate 9", "--rate does not apply"),
        ("--visits 3", "needs --records"),
        ("--out same --truth same", "both write"),
        ("--change melt:start=1h", "one of lose, divert, mix, gap"),
        ("--change gap", "start"),
        ("--change gap:start=1h,start=2h", "each field once"),
        ("--change gap:start=1h,colour=red", "colour"),
        ("--change gap:start=2h,end=1h", "end after it starts"),
        ("--change gap:start=2d", "outside the simulated time"),
        ("--change gap:start=1h,end=999999999w", "outside the years"),
        ("--change gap:start=1h --lines 5", "needs an end"),
        ("--change mix:group=Nokia,factor=2,start=1h", "no group 'Nokia'"),
        ("--change mix:group=Mac,factor=0,start=1h", "above 0"),
        ("--change lose:page=/cart,to=/blog,share=1,start=1h", "no link to /blog"),
        ("--change lose:page=/basket,to=/,share=1,start=1h", "no page /basket"),
        ("--change lose:page=/cart,to=/,share=70,start=1h", "at most 1"),
        ("--change lose:page=/cart,to=/,share=1,device=Nokia,start=1h", "no device"),
        ("--change divert:page=/cart,to=/checkout,share=1,start=1h", "already leads"),
    ],
)
def test_an_invalid_option_is_reported_before_anything_is_written(
    options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(simulate, ["--out", "access.log", *options.split()])
    assert isinstance(result.exception, UserError)
    assert message in str(result.exception)
    assert not list(tmp_path.iterdir())
