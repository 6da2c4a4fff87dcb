"""The commands that change the service's record."""

from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamagent.bus import past
from streamagent.bus.connect import connect
from streamagent.bus.registry import Registry, forgotten_runs
from streamagent.bus.store import Remembered
from streamagent.cli.common import ConfigFile, Overrides
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats import mapping
from streamagent.formats.codec import label_message, timestamp
from streamagent.formats.config_file import load_config
from streamagent.formats.records import CarriedOver, unpack
from streamagent.formats.topics import Topic
from streamagent.messages import MAX_ID_LENGTH, WITHDRAWN, Label

if TYPE_CHECKING:
    from streamagent.service.forgetting import Forgetting

Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="Run ids, such as plate7/A1.")]


def forget(
    runs: Runs,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="Accept ids that the service has not seen.")
    ] = False,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Remove runs from the record and from all later models. This cannot be undone."""
    from streamagent.service import forgetting

    config, run_ids = load_config(file, overrides), _checked(runs)
    with closing(connect(config, create=False)) as bus, closing(Registry(bus)) as registry:
        done = forgetting.forget(config, registry, run_ids, unseen=unseen)
        print(f"Forgot {_counted(len(run_ids), 'run')}. Later messages for them are not used.")
        if removed := [f"{count:,} in {topic}" for topic, count in done.removed.items() if count]:
            print(f"Deleted records: {', '.join(removed)}.")
        print("This command cannot delete:")
        for line in _out_of_reach(config, registry, run_ids, done):
            print(f"- {line}")


def withdraw(runs: Runs, file: ConfigFile = None, overrides: Overrides = None) -> None:
    """Take back the labels of runs. They count as unlabelled until they get new ones."""
    config, run_ids = load_config(file, overrides), _checked(runs)
    with closing(connect(config, create=False)) as bus:
        decode = mapping.label_decoder(past.as_served(bus, config).input)
        memory = {(r.key or b"").decode(): r.value for r in past.read(bus, Topic.MEMORY)}
        labelled = {i for i in run_ids if (v := memory.get(i)) and unpack(v, Remembered).labels} | {
            label.run_id
            for record in past.read(bus, Topic.LABELS)
            for _, label in decode(record.value, record.key)
            if isinstance(label, Label)
        }
        if unknown := sorted(run_ids - (labelled - forgotten_runs(bus).keys())):
            raise InputError(f"there is no label for {unknown[0]!r}, so none was withdrawn")
        with closing(bus.writer()) as writer:
            writer.write([label_message(Label(run_id, WITHDRAWN)) for run_id in sorted(run_ids)])
    print(f"Withdrew the labels of {_counted(len(run_ids), 'run')}.")


def carry_over(
    prefix: Annotated[str, typer.Argument(metavar="OLD_PREFIX", help="The old topics.prefix.")],
    initial: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The old model.initial, for its runs.")
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Bring a stopped service's runs and labels to a changed task under a new topics.prefix."""
    from streamagent.service import carry_over

    config = load_config(file, overrides)
    done = carry_over.carry_over(config, prefix, initial)
    print(
        f"Carried {_counted(done.labelled, 'labelled run')} and {done.unlabelled:,} without a label"
        f" over to {config.topics.prefix!r}. No run of {prefix!r} will be decided again."
    )
    if done.left:
        print(f"The new task cannot learn from {_counted(done.left, 'run')}: {done.cause}.")
    elif done.had_initial and not (initial or config.model.initial):
        print("The runs in the old model.initial are not among them: repeat this with --initial.")
    print(f"All that {prefix!r} holds is unchanged, and can be read with the old configuration.")


def accept_loss(file: ConfigFile = None, overrides: Overrides = None) -> None:
    """Go on after Kafka's models or memory topic was deleted and made again."""
    from streamagent.bus import installation

    with closing(connect(load_config(file, overrides), create=False)) as bus:
        if lost := installation.accept_loss(bus):
            print(f"These model versions are gone: {', '.join(map(str, lost))}.")
        installation.check_whole(bus)
    print("The service can start on the topics as they are now.")


def _checked(runs: list[str]) -> set[str]:
    for run_id in runs:
        if not 0 < len(run_id) <= MAX_ID_LENGTH:
            raise InputError(f"a run id has 1 to {MAX_ID_LENGTH} characters, not {len(run_id):,}")
        if run_id.encode(errors="replace").decode() != run_id:
            raise InputError(f"the run id {run_id!a} is not valid text")
    return set(runs)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _out_of_reach(
    config: Config, registry: Registry, run_ids: Collection[str], done: "Forgetting"
) -> Iterator[str]:
    for topic, records in done.left.items():
        if times := [record.timestamp / 1000 for record in records if record.value]:
            life = registry.bus.lifetime(topic)
            end = f"{timestamp(max(times) + life)[:10]} at the latest" if life else None
            yield (
                f"{_counted(len(times), 'record')} in {config.topics.name(topic)}, until"
                f" {end or 'Kafka compacts or deletes them, for which this topic sets no date'}."
            )
    if versions := list(_versions_with(config, registry, run_ids)):
        yield (
            f"Stored model versions that may have learned from them: {', '.join(versions)}. A"
            " running learner now trains one that has not; `models list` shows if it is live."
        )
    if done.seeded:
        yield (
            f"{config.model.initial} (model.initial) holds {_counted(len(done.seeded), 'run')} of"
            " them and has learned from that. Train it again without."
        )
    if (damaged := config.state_dir / f"{config.topics.prefix}.learner.sqlite.damaged").exists():
        yield f"{damaged}, which nothing needs any more."
    for prefix in {e.prefix for e in registry.history.events if isinstance(e, CarriedOver)}:
        yield f"The earlier task's record. Forget them there with --set topics.prefix={prefix}."
    if config.kafka.bootstrap_servers:
        yield "The state_dir of a learner on another computer, until that learner next works."
    yield "Results that were delivered. Files in output.folder lose the rows once the service runs."
    yield "Backups, exported models, reports, logs, and the files that the runs came from."
    yield "The ids, which the audit trail keeps so that the runs stay forgotten."


def _versions_with(config: Config, registry: Registry, run_ids: Collection[str]) -> Iterator[str]:
    from streamagent.bus.versions import load_version
    from streamagent.runs.example import digest

    history, digests = registry.history, {digest(run_id.encode()) for run_id in run_ids}
    forgotten = max(history.forgotten[run_id] for run_id in run_ids)
    for version, about in history.versions.items():
        with suppress(InputError):
            if about.at > forgotten and digests <= load_version(config, registry, version).erased:
                continue
        yield f"{version} (live)" if version == history.live else str(version)
