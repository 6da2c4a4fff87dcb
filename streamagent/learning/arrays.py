"""Lets one piece of code run on torch's tensors and on numpy's arrays.

Learning needs tensors, for gradients and for a GPU. Deciding uses arrays, on which a small
operation takes a fifth of the time, and never loads torch. Here is what the two libraries do not
spell alike.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Tensor: TypeAlias = "torch.Tensor"
Numbers = NDArray[Any]
Array = TypeVar("Array", Numbers, Tensor)  # a function's arguments are all of one kind


class Library(Protocol[Array]):
    """The functions that numpy and torch spell alike."""

    def arange(self, start: int, stop: int, step: int = 1, /, *, device: object) -> Array: ...
    def asarray(self, x: object, /, *, dtype: object = None, device: object = None) -> Array: ...
    def concatenate(self, parts: Sequence[Array], axis: int, /) -> Array: ...
    def exp(self, x: Array, /, *, out: Array | None = None) -> Array: ...
    def greater(self, x: Array, y: Array, /, *, out: Array) -> Array: ...
    def isnan(self, x: Array, /) -> Array: ...
    def less(self, x: Array, y: Array, /, *, out: Array) -> Array: ...
    def log(self, x: Array, /) -> Array: ...
    def maximum(self, x: Array, y: Array, /, *, out: Array | None = None) -> Array: ...
    def minimum(self, x: Array, y: Array, /, *, out: Array | None = None) -> Array: ...
    def nan_to_num(self, x: Array, /) -> Array: ...
    def ones_like(self, x: Array, /) -> Array: ...
    def tanh(self, x: Array, /) -> Array: ...
    def where(self, condition: Array, x: int, y: Array, /) -> Array: ...


def library(x: Array) -> Library[Array]:
    """Whoever has a tensor has loaded torch."""
    return sys.modules["numpy" if isinstance(x, np.ndarray) else "torch"]


def empty(like: Array, *shape: int) -> Array:
    if isinstance(like, np.ndarray):
        return np.empty(shape, like.dtype)
    return like.new_empty(shape)


def take(x: Array, rows: Array) -> Array:
    if isinstance(x, np.ndarray):
        return x.take(rows, 0)
    return x.index_select(0, rows.flatten()).view(*rows.shape, *x.shape[1:])


def constant(x: Array) -> Array:
    """No gradient flows through it."""
    if isinstance(x, np.ndarray):
        return x
    return x.detach()


def largest(x: Array, axis: int = -1) -> Array:
    """Keeps the axis."""
    if isinstance(x, np.ndarray):
        return np.asarray(np.maximum.reduce(x, axis, keepdims=True))
    return x.amax(axis, True)


def smallest(x: Array, axis: int = -1) -> Array:
    """Keeps the axis."""
    if isinstance(x, np.ndarray):
        return np.asarray(np.minimum.reduce(x, axis, keepdims=True))
    return x.amin(axis, True)


def top_two(x: Array) -> Array:
    if isinstance(x, np.ndarray):
        return np.sort(x)[..., :-3:-1]
    return x.topk(2).values


def clip(x: Array, low: float, high: float) -> Array:
    """In place."""
    if isinstance(x, np.ndarray):
        return x.clip(low, high, x)
    return x.clamp_(low, high)


def relu(x: Array) -> Array:
    """In place."""
    if isinstance(x, np.ndarray):
        return np.asarray(np.maximum(x, 0, out=x))
    return x.relu_()


def silu(x: Array) -> Array:
    if isinstance(x, np.ndarray):
        half = x / 2
        return np.asarray(half + half * np.tanh(half))
    found: Tensor = sys.modules["torch"].nn.functional.silu(x)
    return found


def log_softmax(x: Array) -> Array:
    if isinstance(x, np.ndarray):
        return np.asarray(x - np.logaddexp.reduce(x, -1, keepdims=True))
    return x.log_softmax(-1)


def fill(values: Array) -> Array:
    """Carries the last reading over missing ones; before the first there is 0."""
    xp = library(values)
    read_at = xp.where(xp.isnan(values), 0, xp.arange(0, values.shape[-1], device=values.device))
    if isinstance(values, np.ndarray):
        return xp.nan_to_num(np.take_along_axis(values, np.maximum.accumulate(read_at, -1), -1))
    return xp.nan_to_num(values.gather(-1, read_at.cummax(-1).values))
