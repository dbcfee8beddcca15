"""What a result's numbers are held in: tensors from weights, and from an export arrays that answer like them."""

import builtins
from collections.abc import Iterator
from typing import Any, Protocol, cast

import numpy as np
from typing_extensions import Self


class Array(Protocol):
    """A tensor, or a NumPy array that answers like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def cpu(self) -> Self: ...
    def numpy(self) -> np.ndarray: ...
    def tolist(self) -> Any: ...
    def item(self) -> Any: ...
    def sum(self, *axes: "builtins.int") -> Self: ...
    def mean(self, *axes: "builtins.int") -> Self: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Self]: ...
    def __getitem__(self, index: object) -> Self: ...
    def __array__(self) -> np.ndarray: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __lt__(self, other: object) -> Self: ...
    def __le__(self, other: object) -> Self: ...
    def __gt__(self, other: object) -> Self: ...
    def __ge__(self, other: object) -> Self: ...
    def __add__(self, other: object) -> Self: ...
    def __sub__(self, other: object) -> Self: ...
    def __mul__(self, other: object) -> Self: ...
    def __truediv__(self, other: object) -> Self: ...
    def __and__(self, other: object) -> Self: ...
    def __or__(self, other: object) -> Self: ...
    def int(self) -> Self: ...
    def long(self) -> Self: ...
    def float(self) -> Self: ...


class Values(np.ndarray):
    """An array with the methods that scripts call on a result's tensors."""

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and self.size == 1 else super().__format__(spec)

    def numel(self) -> int:
        return self.size

    def cpu(self) -> Self:
        return self

    detach = cpu

    def clone(self) -> Self:
        return self.copy()

    def numpy(self) -> np.ndarray:
        return np.asarray(self)

    def int(self) -> np.ndarray:
        return self.astype(np.int32)

    def long(self) -> np.ndarray:
        return self.astype(np.int64)

    def float(self) -> np.ndarray:
        return self.astype(np.float32)

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Values)


def as_values(array: np.ndarray) -> Array:
    return cast(Array, array.view(Values))


def as_tensor(array: np.ndarray) -> Array:
    import torch

    return cast(Array, torch.from_numpy(array))
