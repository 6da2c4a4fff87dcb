"""A public topic as `decisions` prints it: without what has been forgotten."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, suppress

import msgspec
import structlog

from streamagent.bus import Bus, DeniedError, past
from streamagent.bus.period import Period
from streamagent.bus.registry import Registry
from streamagent.bus.rejections import Rejections
from streamagent.bus.traces import OF_PLATES, Traces
from streamagent.config import Config
from streamagent.formats.codec import UNREADABLE
from streamagent.formats.topics import Record, Topic


def listing(
    bus: Bus, config: Config, topic: Topic, period: Period, *, follow: bool
) -> Iterator[Iterator[bytes]]:
    """The messages so far, and then with `follow` each new batch."""
    with ExitStack() as stack:
        reader = stack.enter_context(closing(bus.reader(topic)))
        try:
            registry = stack.enter_context(closing(Registry(bus)))
        except DeniedError as error:  # such a user can read the topic itself in any case
            registry = None
            structlog.get_logger().warning("forgotten runs are not left out", cause=str(error))
        forgotten = registry.history.forgotten if registry else {}
        if registry and topic is Topic.REJECTED:
            config = past.as_served(bus, config)
        cut: dict[tuple[int, int], Record] = {}
        if forgotten and topic is Topic.PLATES:
            with suppress(DeniedError), ExitStack() as readers:
                (traces := Traces(bus, config, forgotten, readers, OF_PLATES)).search()
                cut = {(r.partition, r.offset): r for r in traces.plates_without_groups(forgotten)}

        def shown(records: Iterable[Record]) -> Iterator[bytes]:
            chosen = (
                cut.get((r.partition, r.offset), r) for r in records if r.value and period.holds(r)
            )
            return _without(forgotten, config, topic, chosen)

        yield shown(reader.drain())
        while follow:
            records = reader.poll(1)
            if registry:
                registry.poll(0)
            yield shown(records)


def _without(
    forgotten: Collection[str], config: Config, topic: Topic, records: Iterable[Record]
) -> Iterator[bytes]:
    rejections = Rejections(config)
    for record in records:
        value, about = record.value or b"", {(record.key or b"").decode(errors="replace")}
        with suppress(*UNREADABLE, KeyError):  # a stray record names no run
            if forgotten and topic is Topic.REJECTED:
                about = rejections.read(value).run_ids
            elif forgotten and topic is Topic.PLATES:  # the message is other runs' too
                about, plate = set(), msgspec.json.decode(value)
                failed = plate["failed_controls"]
                plate["failed_controls"] = {k: failed[k] for k in failed if k not in forgotten}
                value = msgspec.json.encode(plate)
        if not any(run_id in forgotten for run_id in about):
            yield value
