"""Which of a file's bands are read."""

from collections.abc import Sequence
from dataclasses import dataclass

from jcpb_yolo.config import PixelMapping, name_key
from jcpb_yolo.errors import InputError


@dataclass(frozen=True)
class FileBands:
    names: Sequence[str]  # one for each band; empty where it has none
    colour: tuple[int, ...] = (1, 2, 3)  # its own red, green and blue, counted from 1

    @classmethod
    def unnamed(cls, count: int) -> "FileBands":
        return cls([""] * count)

    @property
    def every(self) -> tuple[int, ...]:
        """Colour first."""
        numbers = range(1, len(self.names) + 1)
        return tuple(dict.fromkeys([*self.colour, *numbers] if len(numbers) >= 3 else numbers))

    def choose(self, scaling: PixelMapping, name: object) -> tuple[int, ...]:
        count = len(self.names)
        known = scaling.file_bands
        bands = scaling.bands or (self.colour if count >= 3 else (1,))
        if max(bands) > count:
            raise InputError(f"{name} has {count} bands, but the model or bands= asks for {list(bands)}; set bands=")
        if known and len(known) != count:
            raise InputError(f"{name} has {count} bands, and the model's images had {len(known)}; set bands=")
        checked = bands if known else ()
        for band in checked:
            own, expected = self.names[band - 1], known[band - 1]
            if own and expected and name_key(own) != name_key(expected):
                raise InputError(f"{name}: band {band} is '{own}', and in the model's images '{expected}'; set bands=")
        return bands
