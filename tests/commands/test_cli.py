import re

import pytest

from tests.conftest import ROOT
from tests.support.commands import run_clicksift


@pytest.mark.parametrize(
    ("command", "suggestion"),
    [("analyse", " Did you mean 'analyze'?"), ("WATCH", " Did you mean 'watch'?"), ("xyz", "")],
)
def test_a_mistyped_command_gets_the_nearest_one(command, suggestion):
    process = run_clicksift(command, "access.log", check=False)
    assert process.returncode == 2
    assert process.stderr.splitlines()[-1] == f"Error: No such command '{command}'.{suggestion}"


def test_version_is_the_latest_in_the_changelog():
    headings = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert run_clicksift("--version").stdout == f"clicksift {headings[0]}\n"
