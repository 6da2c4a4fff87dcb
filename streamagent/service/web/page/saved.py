"""One decision's explanation as a file: the page's own dialog, with its code and data inside."""

import base64
import re
import time
from html import escape
from importlib.metadata import version
from pathlib import Path

import msgspec

from streamagent.bus.history.questions import Row
from streamagent.config import Config

STATIC = Path(__file__).parent / "static"
STYLES = "uplot/uPlot.min.css", "base.css", "parts.css"
MODULES = "dom.js", "charts.js", "words.js", "explain.js", "saved.js"


def saved_page(config: Config, run: Row) -> bytes:
    def text(name: str) -> str:
        return (STATIC / name).read_text("utf-8")

    def address(code: str) -> str:
        return (
            f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(code.encode()).decode()}"
        )

    def as_json(value: object) -> str:
        """Without a `<`, which could end its script element."""
        return msgspec.json.encode(value).decode().replace("<", "\\u003c")

    # A module that is its own address has no folder, so it imports the others by bare names.
    modules = {name: address(re.sub(r'from "\./', 'from "', text(name))) for name in MODULES}
    about: Row = {
        "task": config.task,
        "name": config.topics.prefix,
        "version": version("streamagent"),
        "now": time.time(),
    }
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Run {escape(run["run_id"])}</title>
<link rel="icon" href="data:,">
<script type="application/json" id="data">{as_json(about | {"run": run})}</script>
<style>{"".join(map(text, STYLES))}</style>
<body class="saved">
<main class="card"><h1>Run {escape(run["run_id"])}</h1><div id="run"></div></main>
<footer id="made" class="note">This page needs JavaScript. Its source has the data.</footer>
<script src="{address(text("uplot/uPlot.iife.min.js"))}"></script>
<script type="importmap">{as_json({"imports": modules})}</script>
<script type="module">import "saved.js";</script>
</html>
""".encode()
