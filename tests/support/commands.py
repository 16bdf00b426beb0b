"""Helpers that run the command and read its output."""

import json
import re
import subprocess
import sys


def strip_compilation_notice(stderr):
    """Remove the notice that the first test to compile kernels gets on `stderr`."""
    return re.sub(r"clicksift: Compiling .*\n", "", stderr)


def run_clicksift(*arguments, check=True, **options):
    """Run the command. Fail on a traceback and, if `check`, on a nonzero exit status."""
    command = [sys.executable, "-m", "clicksift", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    result.stderr = strip_compilation_notice(result.stderr)
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
