"""Opens a model by its version, from the bus or from `model.initial`."""

from collections.abc import Callable
from dataclasses import replace

from streamagent.bus import DeniedError
from streamagent.bus.registry import INITIAL, Registry
from streamagent.config import Config
from streamagent.deciding.model import Model
from streamagent.errors import InputError
from streamagent.formats import model_file


def load_version(config: Config, registry: Registry, version: int) -> Model:
    if version == INITIAL and config.model.initial:
        model, forgotten = model_file.load_model(config.model.initial), registry.history.forgotten
        kept = [run for run in model.examples if run.name not in forgotten]
        return replace(model, version=INITIAL, examples=kept)
    return model_file.from_bytes(registry.fetch(version), f"model version {version}")


def load_usable(config: Config, registry: Registry, version: int) -> Model:
    """Without its runs. A model that was made for another task is refused."""
    model = replace(load_version(config, registry, version), examples=())
    config.for_task(model.task, model.interval)
    return model


def load_live(
    config: Config, registry: Registry, failed: Callable[[InputError], None]
) -> Model | None:
    """The live version or, if that cannot be used, the latest before it that can."""
    for version in reversed([INITIAL] * bool(config.model.initial) + registry.history.promotions):
        try:
            return load_usable(config, registry, version)
        except DeniedError:
            raise
        except InputError as error:
            failed(error)
    return None
