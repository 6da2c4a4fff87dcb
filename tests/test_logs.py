import json
import os
import pty
import subprocess
import sys

SCRIPT = """
import structlog, warnings
from streamagent.logs import configure_logs
configure_logs()
structlog.get_logger().info("rejected", cause="\\a")
warnings.warn("from a library")
"""


def test_logs_are_json_lines_in_a_pipe():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    events = [json.loads(line)["event"] for line in done.stderr.splitlines()]
    assert events == ["rejected", "from a library"]


def test_logs_are_text_on_a_terminal_with_control_characters_escaped():
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", SCRIPT], stderr=terminal, check=True)
    with os.fdopen(screen) as lines:
        line = lines.readline()
    os.close(terminal)
    assert "rejected" in line and "{" not in line
    assert "\a" not in line and r"\x07" in line
