"""The label that counts, and the store's agreement with it."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamagent.bus.feed import Router
from streamagent.bus.labels import Arrival, label_that_counts
from streamagent.bus.store import Store
from streamagent.errors import InputError
from streamagent.formats import codec, mapping
from streamagent.formats.config_file import config_from
from streamagent.formats.topics import Topic
from streamagent.messages import WITHDRAWN, Decision, Label, Reason
from tests.support import run_record

MAPPED = {"labels": {"run_id": "sample", "label": "result"}}


def counts(*labels):
    return label_that_counts([Arrival(Label("a", *label), 0, 0) for label in labels], ["x", "y"])


def test_a_withdrawal_takes_back_every_earlier_label_and_no_later_one():
    assert counts(("x", "g"), ("y",), ("unknown",)) == Label("a", "y", "g")
    assert counts(("x", "g"), ("y",), (WITHDRAWN,), ("unknown",)) is None
    assert counts(("x", "g"), (WITHDRAWN,), ("x",)) == Label("a", "x")


@pytest.mark.parametrize("settings", [{}, MAPPED])
def test_only_an_explicit_message_withdraws(settings):
    settings = config_from({"input": settings}).input
    decode, withdrawal = mapping.label_decoder(settings), codec.label_message(Label("a", WITHDRAWN))
    assert json.loads(withdrawal.value) == {"run_id": "a", "withdraw": True}
    assert list(Router(settings)(withdrawal.value)) == [withdrawal]
    assert withdrawal.topic is Topic.LABELS

    def meaning(**fields):
        return decode(json.dumps({"run_id": "a", "sample": "a", **fields}).encode(), None)[0][1]

    assert meaning(withdraw=True, label="x", result="x") == Label("a", WITHDRAWN)
    assert meaning(withdraw=False, label="x", result="x") == Label("a", "x")
    for fields in {}, {"label": None, "result": None}, {"label": ""}, {"withdraw": "no"}:
        assert isinstance(meaning(**fields), InputError)


def test_the_store_keeps_enough_to_find_the_label_that_counts(config, runs, tmp_path):
    names = st.sampled_from([*config.task.classes[:2], "unknown", WITHDRAWN])
    record = run_record(runs[0], Decision("a", None, {}, 1, False, False, Reason.NO_MODEL, None))
    with closing(Store(replace(config, state_dir=tmp_path))) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        store.put_run("a", 0, record)

        @given(st.lists(st.tuples(names, st.sampled_from([None, "g"]), st.integers(0, 1))))
        def check(sent):
            store.db.execute("DELETE FROM labels")
            arrivals = [
                Arrival(Label("a", name, group if name else None), at, partition)
                for at, (name, group, partition) in enumerate(sent)
            ]
            for arrival in arrivals:
                store.put_label(*arrival)
            run, wanted = store.outcome("a").run, label_that_counts(arrivals, config.task.classes)
            assert Label("a", run.label or WITHDRAWN, run.group) == (
                wanted or Label("a", WITHDRAWN)
            )

        check()
