import os
import subprocess
import sys

from tests.support import ROOT


def test_the_configuration_reference_is_current():
    command, utf8 = [sys.executable, ROOT / "docs/configuration.py"], {"PYTHONUTF8": "1"}
    fresh = subprocess.check_output(command, env=os.environ | utf8, encoding="utf-8")
    stale = "run: python docs/configuration.py > docs/configuration.md"
    assert (ROOT / "docs/configuration.md").read_text("utf-8") == fresh, stale
