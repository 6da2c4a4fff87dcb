"""Model files: safetensors, with a JSON description and a checksum in the metadata."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from msgspec.structs import asdict
from numpy.typing import NDArray
from safetensors import SafetensorError

from streamagent.config import Policy, Reward, Task
from streamagent.deciding.evidence import Evidence
from streamagent.deciding.guard import Guard, shortest_whole
from streamagent.deciding.model import Model
from streamagent.errors import InputError
from streamagent.formats.files import write_atomically
from streamagent.messages import Facts
from streamagent.runs.example import Example

FORMAT = 2
EXAMPLES = "examples"  # the tensor of the training runs' values, one run after another

Tensors = dict[str, NDArray[Any]]


class _Run(msgspec.Struct, array_like=True):
    run_id: str
    steps: int
    label: str | None
    complete: bool
    group: str | None
    unbiased: bool
    plate: str | None = None
    facts: Facts = msgspec.field(default_factory=dict)


class _Description(msgspec.Struct):
    """The fields of a `Model` that are not arrays."""

    task: Task
    reward: Reward
    points: tuple[int, ...]
    kind: str
    runs: int
    interval: float | None
    policy: Policy
    version: int
    examples: list[_Run]
    margins: dict[str, list[float]]
    since: int | None = None
    erased: frozenset[int] = frozenset()


def to_bytes(model: Model) -> bytes:
    described = {name: getattr(model, name) for name in _Description.__struct_fields__}
    described["examples"] = [
        _Run(
            e.run_id, e.values.shape[1], e.label, e.complete, e.group, e.unbiased, e.plate, e.facts
        )
        for e in model.examples
    ]
    text, tensors = msgspec.json.encode(described).decode(), dict(model.weights)
    for name, part in ("guard", model.guard), ("evidence", model.evidence):
        if part is not None:
            tensors |= {f"{name}.{f.name}": getattr(part, f.name) for f in fields(part)}
    if model.examples:
        tensors[EXAMPLES] = np.concatenate([example.values for example in model.examples], 1)
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    about = {"format": FORMAT, "model": text, "sha256": _checksum(text, tensors)}
    return safetensors.numpy.save(tensors, {"streamagent": json.dumps(about)})


def from_bytes(data: bytes, name: str) -> Model:
    try:
        tensors = safetensors.numpy.load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        about = json.loads(header["__metadata__"]["streamagent"])
        found, text, checksum = about["format"], about["model"], about["sha256"]
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise InputError(f"{name} is not a streamagent model file, or is cut short") from None
    if found not in range(1, FORMAT + 1):
        raise InputError(f"{name} has model format {found}, but this release reads up to {FORMAT}")
    if checksum != _checksum(text, tensors):
        raise InputError(f"{name} is damaged: its checksum does not match")
    if found == 1:
        text = _from_format_1(text, tensors)
    described = msgspec.json.decode(text, type=_Description)
    examples = list(_examples(described.examples, tensors.pop(EXAMPLES, np.empty(0))))
    guard, evidence = Guard(**_take(tensors, "guard.")), _take(tensors, "evidence.")
    parts: dict[str, Any] = {**asdict(described), "examples": examples, "guard": guard}
    return Model(**parts, weights=tensors, evidence=Evidence(**evidence) if evidence else None)


def _take(tensors: Tensors, prefix: str) -> Tensors:
    return {k.removeprefix(prefix): tensors.pop(k) for k in list(tensors) if k.startswith(prefix)}


def _examples(runs: list[_Run], values: NDArray[np.float32]) -> Iterator[Example]:
    start = 0
    for run in runs:
        about = asdict(run)
        end = start + about.pop("steps")
        yield Example(values=values[:, start:end], **about)
        start = end


def _from_format_1(text: str, tensors: Tensors) -> str:
    """Returns the description, and changes the tensors in place."""
    old = json.loads(text)
    bounds = dict(
        zip(
            ("low", "high", "size", "stuck", "missing"),
            tensors.pop("guard").swapaxes(0, 1),
            strict=False,
        )
    )
    lengths = np.array([steps for _, steps, _, complete, *_ in old["examples"] if complete])
    guard = bounds | {
        "steps": np.array(old["points"]),
        "used": np.ones(len(old["task"]["channels"]), bool),
        "shortest": np.array(shortest_whole(lengths)),
        "movement": np.zeros_like(bounds["low"]),
        "calm": np.zeros_like(bounds["low"]),
    }
    tensors |= {f"guard.{name}": tensor for name, tensor in guard.items()}
    if kernels := "head.haste" in tensors:
        tensors["head.heed"] = tensors.pop("head.haste")
    # A study's cnn did not say how many runs it had learned from, and counted as 1,000.
    new = {"kind": "kernels" if kernels else "cnn", "runs": len(old["held_out"]) or 1_000}
    return json.dumps(old | new)


def save_model(model: Model, path: Path) -> None:
    write_atomically(path, to_bytes(model))


def load_model(path: Path) -> Model:
    try:
        return from_bytes(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from None


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _checksum(text: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
