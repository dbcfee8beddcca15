"""One line of the report."""

from typing import NamedTuple


class Finding(NamedTuple):
    topic: str
    text: str
    is_right: bool | None = None  # None for what is only stated

    def __str__(self) -> str:
        verdict = {None: "", True: "ok", False: "FAILED"}[self.is_right]
        return f"  {self.topic:<13}{verdict:<8}{self.text}"
