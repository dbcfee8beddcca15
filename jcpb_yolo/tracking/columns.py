"""Tables of arrays, so that a frame's objects are handled all at once."""

from dataclasses import dataclass

import numpy as np
from typing_extensions import Self


@dataclass
class Columns:
    """Every field is an array with a row for each object."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def joined(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))
