"""Turns the native module's progress reports into a progress bar, callbacks and warnings."""

import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from hothouse._errors import HothouseWarning

BAR_WIDTH = 24
# Work that ends sooner than this shows no bar.
BAR_DELAY_SECONDS = 0.3
REDRAW_SECONDS = 0.1


@dataclass(frozen=True)
class Round:
    """A boosting round, or a recommender's iteration, that has just been trained."""

    number: int
    """The round's number, counted from 1."""
    seconds: float
    """The time since the first round began."""
    train: dict[str, float]
    """The scores on the training rows, by the metric's name. Empty in a round that `eval.every` skips."""
    valid: dict[str, float]
    """The scores on the validation rows."""


# Called after each round. It returns true to stop training.
Callback = Callable[[Round], bool | None]


class Listener:
    """A context manager for one call into the native module. On exit, it clears the bar and issues the warnings."""

    def __init__(self, progress: bool | None = None, callback: Callback | None = None) -> None:
        # The native module calls `on_round` only if `wants_rounds` is true, and fills in `warnings` at the end.
        self.wants_rounds = callback is not None
        self.warnings: list[str] = []
        self._callback = callback
        # `progress` is whether to show a bar. With `None`, a bar shows after a delay, if the session is interactive.
        self._shows_bar = is_interactive() if progress is None else progress
        self._next_draw_time = time.monotonic() + (BAR_DELAY_SECONDS if progress is None else 0)
        self._drawn_width = 0

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawn_width:
            print("\r" + " " * self._drawn_width, end="\r", file=sys.stderr, flush=True)
        for text in self.warnings:
            warnings.warn(to_printable(text), HothouseWarning, stacklevel=callers_stack_level())

    def on_round(self, number: int, seconds: float, train: dict[str, float], valid: dict[str, float]) -> bool:
        """Passes a round to the callback, and returns whether training should stop."""
        return bool(self._callback and self._callback(Round(number, seconds, train, valid)))

    def on_progress(self, stage: str, done: int, total: int, detail: str) -> None:
        if not self._shows_bar or time.monotonic() < self._next_draw_time:
            return
        self._next_draw_time = time.monotonic() + REDRAW_SECONDS
        fields = [stage]
        if total:
            filled_width = BAR_WIDTH * min(done, total) // total
            fields.append(f"[{'#' * filled_width:<{BAR_WIDTH}}]")
        if stage == "training":
            fields.append(f"{done}/{total}" if total else str(done))
        line = to_printable(" ".join([*fields, detail]))[: shutil.get_terminal_size().columns - 1]
        print("\r" + line.ljust(self._drawn_width), end="", file=sys.stderr, flush=True)
        self._drawn_width = len(line)


def is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def to_printable(text: str) -> str:
    """Replaces control characters with spaces, so that text from the data cannot send escape codes to a terminal."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


def callers_stack_level() -> int:
    """The `stacklevel` at which a warning points to the first line outside this package."""
    package = os.path.dirname(__file__)
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and os.path.dirname(frame.f_code.co_filename) == package:
        frame = frame.f_back
        level += 1
    return level
