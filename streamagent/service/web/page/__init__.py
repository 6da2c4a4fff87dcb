"""The live page: static files, and the JSON that they poll."""

import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from http import HTTPStatus
from pathlib import Path

import msgspec

from streamagent.bus.history import index
from streamagent.bus.sqlite import is_damage
from streamagent.service.state import ServiceState
from streamagent.service.web.page import runs
from streamagent.service.web.page.overview import overview
from streamagent.service.web.page.saved import STATIC, saved_page
from streamagent.service.web.page.totals import Totals
from streamagent.service.web.server import Response, Route

TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

View = Callable[[ServiceState, sqlite3.Connection, Mapping[str, str]], object]


def routes(service: ServiceState) -> dict[str, Route]:
    def look(view: View, query: Mapping[str, str]) -> object:
        """The rest of the page must not go down with a history that cannot be read."""
        try:
            with closing(index.for_reading(service.settings.config)) as db:
                return view(service, db, query)
        except sqlite3.DatabaseError as error:
            service.historian.damaged |= is_damage(error)
            with closing(index.in_memory()) as db:
                return view(service, db, query)

    def as_json(view: View) -> Route:
        """NaN becomes null."""
        return lambda query: Response(msgspec.json.encode(look(view, query)), "application/json")

    def save(query: Mapping[str, str]) -> Response:
        if not isinstance(run := look(runs.explain, query), dict):
            return Response(b"there is no such run\n", status=HTTPStatus.NOT_FOUND)
        return Response(saved_page(service.settings.config, run), "application/octet-stream")

    files = {
        f"/{path.relative_to(STATIC).as_posix()}": _file(path)
        for path in STATIC.rglob("*")
        if path.suffix in TYPES
    }
    return files | {
        "/": files["/index.html"],
        "/overview.json": as_json(partial(overview, Totals())),
        "/runs.json": as_json(runs.listed),
        "/run.json": as_json(runs.explain),
        "/run.html": save,
    }


def _file(path: Path) -> Route:
    response = Response(path.read_bytes(), f"{TYPES[path.suffix]}; charset=utf-8")
    return lambda _: response
