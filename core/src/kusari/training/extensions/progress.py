"""Progress as a bar in a terminal or a notebook, and as a plain line now and then in a log."""

from __future__ import annotations

import contextlib
import datetime
import shutil
import sys
import time
from typing import Any

from tqdm import tqdm

from kusari.training.extension import Extension

#: The least time between two lines in a log, and between two drawings of a bar.
LINE_SECONDS = 30.0
_DRAW_SECONDS = 0.1
_TEXT_COLUMNS = 70


def write(out: Any, text: str) -> None:
    """Write whole lines to ``out``, or to standard output, above any bar that is showing."""
    out = sys.stdout if out is None else out
    with tqdm.external_write_mode(out, nolock=True):
        out.write(text)
        if hasattr(out, "flush"):
            out.flush()


def _bar_class(out: Any) -> Any:
    """What draws a bar on ``out``; ``None`` if it cannot redraw a line."""
    if type(out).__module__.startswith(("ipykernel", "google.colab")):
        from tqdm import auto

        return auto.tqdm  # a widget, where the notebook has those
    return tqdm if hasattr(out, "isatty") and out.isatty() else None


def _clock(seconds: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(seconds))


class Meter:
    """Shows how much of ``total`` is done. Speeds count from the first :meth:`show`."""

    def __init__(
        self, title: str, total: float | None, out: Any = None, width: int = 50, leave: bool = True
    ) -> None:
        self._title, self._total, self._width, self._leave = title, total, width, leave
        self._out = sys.stdout if out is None else out
        self._bar_class = _bar_class(self._out)
        self._bar: Any = None
        self._first: tuple[float, float, int] | None = None
        self._latest: tuple[float, float, int, str] | None = None  # unless it has been drawn
        self._drawn_at = time.monotonic()

    def show(self, done: float, steps: int, status: str, urgent: bool = True) -> None:
        """Note the position. What is not ``urgent`` moves a bar once a second, and no log."""
        now = time.monotonic()
        self._first = self._first or (now, done, steps)
        self._latest = now, done, steps, status
        if self._bar_class is not None:
            due = self._bar is None or now - self._drawn_at >= (_DRAW_SECONDS if urgent else 1)
        else:
            due = urgent and now - self._drawn_at >= LINE_SECONDS
        if due:
            self._draw()

    def _draw(self) -> None:
        if self._first is None or self._latest is None:
            return
        (now, done, steps, status), self._latest = self._latest, None
        start, done_at_start, steps_at_start = self._first
        self._drawn_at, seconds, total = now, now - start, self._total
        if steps > steps_at_start and seconds > 0:
            speed = (steps - steps_at_start) / seconds
            status += f", {speed:{'.3g' if speed < 100 else ',.0f'}} it/s"
        if total and done_at_start < done < total:
            status += f", {_clock(seconds * (total - done) / (done - done_at_start))} left"
        fraction = min(done / total, 1) if total else None
        if self._bar_class is None:
            percent = "" if fraction is None else f" {int(100 * fraction)}%"
            write(self._out, f"{self._title}{percent}: {status}\n")
            return
        if self._bar is None:
            self._bar = self._open_bar()
        self._bar.n = fraction or 0
        self._bar.set_description_str(status)

    def _open_bar(self) -> Any:
        title = self._title.replace("{", "{{").replace("}", "}}")
        gauge = " {percentage:3.0f}%|{bar}|" if self._total else ":"
        options: dict[str, Any] = {}
        if self._bar_class is tqdm:
            columns, options["nrows"] = shutil.get_terminal_size()  # also if it reports no size
            options["ncols"] = min(columns - 1, self._width + _TEXT_COLUMNS)
        layout = title + gauge + " {desc}"
        return self._bar_class(
            total=1, file=self._out, leave=self._leave, bar_format=layout, **options
        )

    def close(self) -> None:
        """Show the final position, or take the bar away."""
        if self._leave:
            self._draw()
        if self._bar is not None:
            self._bar.close()


class ProgressBar(Extension):
    """Shows the run's position, speed and remaining time.

    Args:
        training_length: Such as ``(20, 'epoch')``. By default the stop trigger says, if it can.
        update_interval: The iterations between updates. A bar moves at least once a second
            all the same, and a log gets at most one line in 30 seconds.
        bar_length: Roughly the most columns that the bar itself takes.
        out: A text stream; by default standard output.
    """

    def __init__(
        self,
        training_length: tuple[float, str] | None = None,
        update_interval: int = 100,
        bar_length: int = 50,
        out: Any = None,
    ) -> None:
        if update_interval < 1:
            raise ValueError(f"ProgressBar: expected a positive interval, got {update_interval}")
        self._training_length, self._update_interval = training_length, update_interval
        self._bar_length, self._out = bar_length, out
        self._meter: Meter | None = None
        self._by_epoch = False

    def __call__(self, trainer: Any) -> None:
        if self._meter is None:
            length = self._training_length
            with contextlib.suppress(AttributeError):
                length = length or trainer.stop_trigger.get_training_length()
            total, unit = length or (None, "iteration")
            self._by_epoch = unit == "epoch"
            self._meter = Meter("training", total, self._out, self._bar_length)
        iteration, epoch = trainer.updater.iteration, trainer.updater.epoch_detail
        self._meter.show(
            epoch if self._by_epoch else iteration,
            iteration,
            f"epoch {epoch:.2f}, iteration {iteration:,}",
            urgent=iteration % self._update_interval == 0,
        )

    def finalize(self) -> None:
        if self._meter is not None:
            self._meter.close()
        self._meter = None
