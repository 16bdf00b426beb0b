import subprocess
import sys
import zipfile

from tests.conftest import ROOT
from tests.support.traffic import make_visit


def test_the_wheel_holds_all_that_analyze_needs(tmp_path):
    build = sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    (tmp_path / "log").write_text("".join(make_visit(0, ["/", "/a"])))
    script = "import clicksift.cli as cli; print(cli.__file__); cli.main()"
    command = sys.executable, "-c", script, "analyze", tmp_path / "log"
    printed = subprocess.check_output(command, cwd=tmp_path / "installed", text=True)
    assert printed.startswith(str(tmp_path / "installed"))
    assert "1 session and 2 page views" in printed
