"""The settings file, the shared flags and their documentation."""

import re
from pathlib import Path

import pytest
from msgspec import structs

from clicksift.commands import options
from clicksift.config import load_settings
from schemas.errors import UserError
from schemas.settings.pipeline import PathRule, Settings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def load_config(tmp_path):
    def write_and_load(text, **flags):
        (tmp_path / "clicksift.toml").write_bytes(text.encode())
        return load_settings(tmp_path / "clicksift.toml", flags)

    return write_and_load


def test_every_setting_and_shared_flag_is_documented():
    rows = re.findall(r"(?m)^\| `\[*(\w+)\]*` \|([^|]*)\|", (DOCS / "settings.md").read_text())
    names = [field.name.removesuffix("_s") for field in structs.fields(Settings)]
    assert sorted(name for name, _ in rows) == sorted(names)
    flags = {name: flag.strip(" `") for name, flag in rows if flag.strip()}
    assert flags == {name: "--" + name.replace("_", "-") for name in options.SETTING_FLAGS}


@pytest.mark.parametrize("page", ["settings.md", "logs.md"])
def test_the_documented_examples_load(load_config, page):
    examples = re.findall(r"(?s)```toml\n(.*?)```", (DOCS / page).read_text())
    assert examples
    assert all(load_config(example) != Settings() for example in examples)


def test_values_are_read_as_people_type_them(load_config):
    text = """\ufeffSite = "https://WWW.Example.com/, bücher.example"\r
        min-support = "2%"\r
        timeout = "1h 30m"
        sessions = "Referrer"
        id_keys = "UID, sid"
        path_rules = {match = "/a", kind = "API"}
    """
    assert load_config(text) == Settings(
        site=(("www.example.com", "xn--bcher-kva.example"),),
        min_support=0.02,
        timeout_s=5400,
        sessions="referrer",
        id_keys=("uid", "sid"),
        path_rules=(PathRule("/a", kind="api"),),
    )


def test_flags_override_the_file(load_config):
    settings = load_config('window = "2h"\nslide = "10m"', window="3h", slide=None)
    assert (settings.window_s, settings.slide_s) == (3 * 3600, 600)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timeout = 20m", "not valid TOML"),
        ('timout = "20m"', "did you mean timeout"),
        ("timeout = 20", "not a duration"),
        ("min_support = 2", "min_support"),
        ('window = "1m"\nslide = "5m"', "must hold"),
        ('site = ["a.example", "www.a.example"]', "two sites"),
        ('timezone = "Berlin"', "not a time zone"),
        ('trusted_proxies = ["10.0.0.0/99"]', "trusted_proxies"),
        ('log_format = "main"', "log_format"),
        ('[[path_rules]]\nmatch = "("\nkind = "page"', "not a regular expression"),
        ('[[path_rules]]\nmatch = "/a"\nrewrite = "/$1"', "does not have"),
        ('[[path_rules]]\nmatch = "/a"', "needs a rewrite or a kind"),
    ],
)
def test_an_invalid_setting_raises_a_specific_error(load_config, text, message):
    with pytest.raises(UserError, match=message):
        load_config(text)
