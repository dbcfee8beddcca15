"""Errors that are the input's fault, not the program's."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """A file or setting can't be used. The message names it and the cause; the command prints no traceback."""


class FolderInUse(InputError):
    """Another process is writing there."""


class SourcesFailed(InputError):
    """Some sources could not be read. The rest were processed and saved; without `stream`, `results` holds them."""

    def __init__(self, failures: list[str], total: int) -> None:
        super().__init__(
            failures[0] if total == 1 else f"{len(failures)} of {total} sources failed:{bullet_list(failures, total)}"
        )
        self.failures = failures
        self.results: list[Any] = []


def did_you_mean(word: object, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence naming the nearest choice, or nothing if none is near."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(word).lower(), by_lowercase, n=1, cutoff=cutoff)
    return f" Did you mean '{by_lowercase[nearest[0]]}'?" if nearest else ""


def bullet_list(lines: Sequence[object], most: int = 20) -> str:
    shown = [f"\n  {line}" for line in lines[:most]]
    return "".join(shown) + (f"\n  ... and {len(lines) - most} more" if len(lines) > most else "")
