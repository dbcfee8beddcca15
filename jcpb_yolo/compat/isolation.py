"""Closing the engine's ways to the network that its environment switches leave open."""

from functools import cache
from pathlib import Path

from ultralytics.utils import callbacks, plotting


class Isolated:
    """Marks our exporter: it gets no analytics, upload or logger callbacks."""


def install() -> None:
    """Stock objects in the same process keep their callbacks."""
    stock_callbacks = callbacks.add_integration_callbacks

    def add_callbacks(instance: object) -> None:
        if not isinstance(instance, Isolated):
            stock_callbacks(instance)

    callbacks.add_integration_callbacks = add_callbacks
    plotting.check_font = _local_font


@cache
def _local_font(name: str = "") -> str:
    """The font `name` if it is on this machine, or else matplotlib's own. The engine would download it."""
    from matplotlib import font_manager
    from ultralytics.utils import USER_CONFIG_DIR

    installed = [font.fname for font in font_manager.fontManager.ttflist if Path(font.fname).name == name]
    files = [name, str(USER_CONFIG_DIR / name), *installed]
    return next((file for file in files if Path(file).is_file()), font_manager.findfont("DejaVu Sans"))
