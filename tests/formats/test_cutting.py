"""Cutting runs out of input messages."""

import json

import pytest

from streamagent.config.input import MessageMapping
from streamagent.formats.cutting import Cutter

A, B = ({"run_id": name, "step": -1} for name in ("a", 7))
WELL_A, WELL_B = ({"well": name, "od": 0.1} for name in "AB")
NESTED = MessageMapping("wells", ("plate", "well"), "step", values={"od": "od"})
KEYED = MessageMapping(None, "$key", "step", values={"od": "od"})


@pytest.mark.parametrize(
    ("mapping", "key", "message", "left"),
    [
        (None, b"plate", A, None),
        (None, b"plate", [A, B, A], [B]),
        (None, b"a", "no object", None),
        (NESTED, b"p", {"plate": "p", "wells": [WELL_A]}, None),
        (
            NESTED,
            b"p",
            {"plate": "p", "wells": [WELL_A, WELL_B]},
            {"plate": "p", "wells": [WELL_B]},
        ),
        (NESTED, b"p", [A, B], [B]),
        (KEYED, b"a", {"od": 1}, None),
        (KEYED, b"plate", A, None),
    ],
)
def test_only_the_run_is_cut_out(mapping, key, message, left):
    cutter, data = Cutter(mapping, {"a", "p/A"}), json.dumps(message).encode()
    assert cutter.runs_in(data, key)
    assert json.loads(cutter.cut(data, key) or "null") == left


def test_another_runs_message_is_not_taken_for_it_by_its_key():
    assert not Cutter(None, {"a"}).runs_in(json.dumps(B).encode(), b"a")
