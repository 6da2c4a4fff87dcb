"""The network, the memory and how they learn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from streamagent.config.base import Section, setting


@dataclass(frozen=True)
class ModelSettings(Section):
    """Which network decides, and which model the service starts with."""

    network: Literal["kernels", "cnn"] = setting(
        "kernels", "The default network, or one that is learned end to end."
    )
    initial: Path | None = setting(
        None, "A model file, which decides until the service has learned its own version."
    )
    decision_points: int = setting(
        32, "At how many steps `kernels` may answer. The `cnn` may answer at every step.", ge=1
    )
    width: int = setting(32, "The number of filters in a layer of the `cnn`.", ge=1, le=1_024)
    layers: int = setting(4, "The number of convolution layers in the `cnn`.", ge=1, le=12)
    supervision: float = setting(
        1.0, "The weight of a cross-entropy loss on the `cnn`'s last hidden layer.", ge=0, le=100
    )
    members: int = setting(
        4, "How many networks the `cnn` averages. Each run is kept from one of them.", ge=2, le=20
    )
    keep_versions: int = setting(
        30, "How many versions that were live stay stored, for rollbacks and audits.", ge=2
    )


@dataclass(frozen=True)
class MemorySettings(Section):
    """What the service remembers in order to learn from it. `train` keeps everything."""

    runs: int = setting(50_000, "How many labelled runs are kept.", ge=10)
    interactions: int = setting(200_000, "How many interactions are kept.", ge=100)
    class_share: float = setting(
        0.25,
        "With prioritized storing, the share of interactions that is kept for answers.",
        gt=0,
        lt=1,
    )


@dataclass(frozen=True)
class Learning(Section):
    """How models are learned. Most labs need only `enabled`, `device` and `promotion`."""

    enabled: bool = setting(True, "When false, the model is frozen. Its answers are still scored.")
    device: str = setting(
        "auto",
        "Where to learn: `auto`, `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if one works.",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
    )
    promotion: Literal["auto", "manual"] = setting(
        "auto", "Whether a version that passes the gate goes live, or waits for `models promote`."
    )
    seed: int = setting(0, "The seed of every random choice.", ge=0, lt=2**32)
    min_runs: int = setting(16, "How many labelled runs the first model needs.", ge=4)
    updates: int = setting(
        600,
        "The Double-DQN updates in a round. When few runs are new, `kernels` makes fewer.",
        ge=1,
        le=100_000,
    )
    batch_size: int = setting(512, "The number of interactions in one update.", ge=1, le=65_536)
    learning_rate: float = setting(0.01, "Adam's step size at the start of a round.", gt=0, le=1)
    target_period: int = setting(
        25, "The number of updates between two copies to the target network.", ge=1
    )
    trace: float = setting(
        0.8, "The lambda of lambda-returns. With 0, returns look one step ahead.", ge=0, le=1
    )
    mu: float = setting(
        0.25,
        "With prioritized sampling, the share of a batch that is drawn from answers.",
        ge=0,
        lt=1,
    )
    epsilon: float = setting(0.3, "The share of random actions in replayed episodes.", ge=0, le=1)
    prioritized_sampling: bool = setting(True, "When false, interactions are drawn uniformly.")
    prioritized_storing: bool = setting(
        True, "When false, the oldest run or interaction goes first."
    )
    random_starts: bool = setting(True, "When false, replayed episodes start at the first point.")
    memory: MemorySettings = MemorySettings()
