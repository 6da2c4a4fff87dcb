"""Finds runs in input messages, and cuts them out of those that other runs share.

Only an item's run id is read, so an item that was rejected for another cause is found too.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from streamagent.config.input import LabelMapping, MessageMapping
from streamagent.formats import codec
from streamagent.formats.mapping import KEY, Item, Mapper


class Cutter:
    def __init__(
        self, mapping: MessageMapping | LabelMapping | None, run_ids: Collection[str]
    ) -> None:
        self.run_ids = run_ids
        self.mapper = Mapper(mapping, Item.run_id, lambda *_: ()) if mapping else None

    def runs_in(self, data: bytes | None, key: bytes | None) -> set[str]:
        """Which of the runs it holds. A message that names none goes by its key."""
        names = set[str | None]()
        with suppress(*codec.UNREADABLE):
            for message in _messages(msgspec.json.decode(data or b"")):
                names.update(name for _, name in self._items(message, key))
        names = names - {None} or {(key or b"").decode(errors="replace")}
        return {name for name in names if name and name in self.run_ids}

    def cut(self, data: bytes | None, key: bytes | None) -> bytes | None:
        """What is left of a message that holds some of the runs, or None if nothing is. Items that
        the mapping's path puts together from several places cannot be cut out, and stay."""
        try:
            whole = msgspec.json.decode(data or b"")
            found = [(message, self._items(message, key)) for message in _messages(whole)]
        except codec.UNREADABLE:
            return None
        kept = [
            _without(message, {id(body) for body, name in items if name in self.run_ids})
            for message, items in found
            if any(name and name not in self.run_ids for _, name in items)
        ]
        return msgspec.json.encode(kept if type(whole) is list else kept[0]) if kept else None

    def _items(self, message: Any, key: bytes | None) -> list[tuple[Any, str | None]]:
        if self.mapper is None:
            return [(message, _native_id(message))]
        return [(item.body, self._mapped_id(item)) for item in self.mapper.items(message, key)]

    def _mapped_id(self, item: Item) -> str | None:
        """A native message is understood under a mapping too, and its key may be its plate."""
        native = _native_id(item.body)
        if not (item.mapping.run_id in (KEY, (KEY,)) and native in self.run_ids):
            with suppress(*codec.UNREADABLE):
                return item.run_id()
        return native


def _messages(whole: Any) -> list[Any]:
    return whole if type(whole) is list else [whole]


def _native_id(body: Any) -> str | None:
    return str(body["run_id"]) if type(body) is dict and "run_id" in body else None


def _without(value: Any, unwanted: set[int]) -> Any:
    if type(value) is list:
        return [_without(inner, unwanted) for inner in value if id(inner) not in unwanted]
    if type(value) is dict:
        return {k: _without(v, unwanted) for k, v in value.items() if id(v) not in unwanted}
    return value
