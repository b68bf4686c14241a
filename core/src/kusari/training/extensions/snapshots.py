"""Saving a run as it goes, and picking it up again."""

from __future__ import annotations

import glob
import os
import re
import string
import sys
import warnings
from collections.abc import Callable
from typing import Any

from kusari import serializers, storage
from kusari.training.extension import Checkpointer
from kusari.training.extensions.snapshot_writers import SimpleWriter
from kusari.training.trainer import Trainer
from kusari.utils.argument import parse_kwargs

_COUNTER = re.compile(r"\b(iteration|epoch)$")


def _patterns(template: str) -> tuple[str, str]:
    """A glob and a stricter regular expression for the names that ``template`` formats to."""
    wildcard = exact = ""
    for text, field, spec, _ in string.Formatter().parse(template):
        wildcard, exact = wildcard + glob.escape(text), exact + re.escape(text)
        if field is not None:
            decimal = _COUNTER.search(field) and re.fullmatch(r"\d*d?", spec or "")
            wildcard, exact = wildcard + "*", exact + (r" *\d+" if decimal else ".+")
    return wildcard, exact


def find_snapshots(template: str, folder: Any) -> list[tuple[int, str]]:
    """The modification times and names of the matching files, oldest first."""
    wildcard, exact = _patterns(template)
    files = storage.snapshots(folder).find(wildcard)
    found = [(time, name) for name, time in files.items() if re.fullmatch(exact, name)]
    # A coarse clock gives equal times.
    return sorted(found, key=lambda each: (each[0], [*map(int, re.findall(r"\d+", each[1]))]))


def try_resuming(path: storage.Location, subject: Any) -> Exception | None:
    """Load a snapshot. If it is damaged, warn and return the error instead."""
    try:
        with path.local() as file:  # so that a broken connection is not taken for damage
            serializers.load(file, subject)
    except serializers.FileFormatError as error:
        warnings.warn(f"snapshot: passing over a damaged file: {error}", stacklevel=3)
        return error
    except Exception as error:
        error.add_note(f"while resuming from {path}")
        raise
    return None


class _Snapshot(Checkpointer):
    """See :func:`snapshot`. Its name is a key in Chainer's files."""

    trigger = 1, "epoch"
    priority = -100

    def __init__(
        self,
        target: Any,
        condition: Callable[[], bool] | None,
        writer: Any,
        filename: Any,
        snapshot_on_error: bool,
        n_retains: int,
        autoload: bool,
    ) -> None:
        if callable(filename) and (autoload or n_retains > 0):
            raise ValueError("snapshot: autoload and n_retains need a filename that is a string")
        self.filename = filename if callable(filename) else os.fspath(filename)
        self.condition, self.writer = condition, writer
        self.n_retains, self.autoload = n_retains, autoload
        self.saves_trainer = target is None or isinstance(target, Trainer)
        self._target, self._snapshot_on_error = target, snapshot_on_error
        self._restored = False
        self._latest: tuple[Any, str, int] | None = None  # the folder, the name and the iteration

    def _subject(self, trainer: Any) -> Any:
        return trainer if self._target is None else self._target

    def _name(self, trainer: Any) -> str:
        return self.filename(trainer) if callable(self.filename) else self.filename.format(trainer)

    def restore(self, trainer: Any) -> None:
        if self._restored or callable(self.filename):
            return
        self._restored = True
        storage.snapshots(trainer.out).discard_partial(_patterns(self.filename)[0])
        if self.autoload:
            self._load_newest(trainer)

    initialize = restore

    def _load_newest(self, trainer: Any) -> None:
        damage, folder = None, storage.snapshots(trainer.out)
        for _, name in reversed(find_snapshots(self.filename, folder)):
            if (damage := try_resuming(folder / name, self._subject(trainer))) is None:
                print(f"Resuming from {folder / name}", file=sys.stderr)
                return
        if damage is not None:
            message = f"snapshot: no file in {folder} is whole; remove them to start anew"
            raise serializers.FileFormatError(message) from damage

    def __call__(self, trainer: Any) -> None:
        if self.condition is None or self.condition():
            name = self._name(trainer)
            folder = storage.snapshots(trainer.out) if storage.snapshots().root else trainer.out
            self.writer(name, folder, serializers.npz.serialize(self._subject(trainer)))
            self._latest = folder, name, trainer.updater.iteration
            self._prune()

    def _prune(self) -> None:
        """Only whole files count, so one that is still being written never costs an older one."""
        if self.n_retains > 0 and self._latest is not None:
            folder, latest, _ = self._latest
            names = [name for _, name in find_snapshots(self.filename, folder)]
            names.sort(key=lambda name: name == latest)  # whatever the clock said of the others
            for name in names[: -self.n_retains]:
                (storage.snapshots(folder) / name).remove()

    def rescue(self, trainer: Any) -> None:
        saved = self._latest is not None and self._latest[2] == trainer.updater.iteration
        if not saved and (
            self.saves_trainer
            or not (storage.snapshots(trainer.out) / self._name(trainer)).exists()
        ):
            self(trainer)

    def on_error(self, trainer: Any, exc: Exception, tb: Any) -> None:
        if self._snapshot_on_error:
            self(trainer)

    def finalize(self) -> None:
        if hasattr(self.writer, "finalize"):
            self.writer.finalize()
        self._prune()


def snapshot(
    savefun: Callable[..., Any] | None = None,
    filename: Any = "snapshot_iter_{.updater.iteration}",
    *,
    target: Any = None,
    condition: Callable[[], bool] | None = None,
    writer: Any = None,
    snapshot_on_error: bool = False,
    n_retains: int = -1,
    autoload: bool = False,
    **kwargs: Any,
) -> _Snapshot:
    """An extension that saves the trainer: by default once an epoch, and on Ctrl-C or SIGTERM.

    Args:
        savefun: Called with a path and a dictionary of arrays; ``save_npz`` by default.
        filename: A format string, which is given the trainer, or a function of the trainer.
        target: What to save, if not the trainer.
        condition: If it returns false, that snapshot is left out.
        writer: One of ``snapshot_writers``, in place of ``savefun``.
        snapshot_on_error: Whether to save when the loop raises, perhaps in mid-update.
        n_retains: If positive, how many of the newest files to keep; ``num_retain`` is an alias.
        autoload: Whether the run begins by loading the newest file that is whole.
    """
    (n_retains,) = parse_kwargs(kwargs, ("num_retain", n_retains))
    if savefun is not None and writer is not None:
        raise TypeError("snapshot: got both savefun and writer; give the writer that function")
    if writer is None:
        writer = SimpleWriter(savefun or serializers.save_npz)
    return _Snapshot(target, condition, writer, filename, snapshot_on_error, n_retains, autoload)


def snapshot_object(
    target: Any, filename: Any, savefun: Callable[..., Any] | None = None, **kwargs: Any
) -> _Snapshot:
    """:func:`snapshot` for one object, such as the model."""
    return snapshot(savefun, filename, target=target, **kwargs)
