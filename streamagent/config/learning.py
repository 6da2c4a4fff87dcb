"""The network, the memory and how they learn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from streamagent.config.base import Section, setting


@dataclass(frozen=True)
class ModelSettings(Section):
    """The Q-network."""

    network: Literal["kernels", "cnn"] = setting(
        "kernels", "The default network, or one that is learned end to end."
    )
    initial: Path | None = setting(None, "A file from `train`, used until a model is stored.")
    decision_points: int = setting(
        32, "How many steps `kernels` may answer at, closer together early. `cnn` uses all.", ge=1
    )
    width: int = setting(32, "cnn: the filters in a layer.", ge=1, le=1_024)
    layers: int = setting(4, "cnn: the convolution layers.", ge=1, le=12)
    supervision: float = setting(
        1.0, "cnn: the weight of a cross-entropy loss on its last hidden layer.", ge=0, le=100
    )
    members: int = setting(
        4, "cnn: how many networks are averaged. Each run is kept from one of them.", ge=2, le=20
    )
    keep_versions: int = setting(
        30, "How many versions that were live stay stored, for rollbacks and audits.", ge=2
    )


@dataclass(frozen=True)
class MemorySettings(Section):
    """The replay memory of online learning. Batch learning keeps everything."""

    runs: int = setting(50_000, "How many labelled runs are kept.", ge=10)
    interactions: int = setting(200_000, "How many interactions are kept.", ge=100)
    class_share: float = setting(
        0.25, "Prioritized storing: the share of slots reserved for class actions.", gt=0, lt=1
    )


@dataclass(frozen=True)
class Learning(Section):
    """Double-DQN learning."""

    enabled: bool = setting(True, "When false the model is frozen; labels are still scored.")
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    promotion: Literal["auto", "manual"] = setting(
        "auto", "Whether a version that passes the gate goes live, or waits for `models promote`."
    )
    seed: int = setting(0, "Seeds every random choice.", ge=0, lt=2**32)
    min_runs: int = setting(16, "Labelled runs needed for the first model.", ge=4)
    updates: int = setting(
        600,
        "Double-DQN updates in a round. When few runs are new, `kernels` makes only a fifth.",
        ge=1,
        le=100_000,
    )
    batch_size: int = setting(512, "Interactions in an update.", ge=1, le=65_536)
    learning_rate: float = setting(0.01, "Adam's step size at the start of a round.", gt=0, le=1)
    target_period: int = setting(25, "Updates between copies to the target network.", ge=1)
    trace: float = setting(0.8, "The lambda of lambda-returns; 0 is one-step.", ge=0, le=1)
    mu: float = setting(
        0.25, "Prioritized sampling: the share of a batch from class actions.", ge=0, lt=1
    )
    epsilon: float = setting(0.3, "The share of random actions in replayed episodes.", ge=0, le=1)
    prioritized_sampling: bool = setting(True, "When false, interactions are drawn uniformly.")
    prioritized_storing: bool = setting(
        True, "When false, the oldest run or interaction goes first."
    )
    random_starts: bool = setting(True, "When false, replayed episodes start at the first point.")
    memory: MemorySettings = MemorySettings()
