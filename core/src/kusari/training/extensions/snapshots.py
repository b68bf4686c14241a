"""Saving a run as it goes, and picking it up again."""

from __future__ import annotations

import glob
import math
import os
import re
import string
import sys
import warnings
from collections.abc import Callable
from typing import Any

from kusari import serializers, storage
from kusari.training import ledger, resuming
from kusari.training.extension import Checkpointer
from kusari.training.extensions.snapshot_writers import SimpleWriter
from kusari.training.trainer import Trainer
from kusari.utils.argument import parse_kwargs

_COUNTER = re.compile(r"\b(iteration|epoch)$")
#: What precedes the name of a snapshot that must not take the place of a regular one.
INTERRUPTED, _FAILED = "interrupted.", "failed."


def _patterns(template: str) -> tuple[str, str]:
    """A glob and a stricter regular expression for the names that ``template`` formats to."""
    wildcard = exact = ""
    for text, field, spec, _ in string.Formatter().parse(template):
        wildcard, exact = wildcard + glob.escape(text), exact + re.escape(text)
        if field is not None:
            decimal = _COUNTER.search(field) and re.fullmatch(r"\d*d?", spec or "")
            wildcard, exact = wildcard + "*", exact + (r" *(\d+)" if decimal else ".+")
    return wildcard, exact


def _counts(template: str, name: str) -> list[int]:
    """The iterations and epochs in a name."""
    match = re.fullmatch(_patterns(template)[1], name)
    return [*map(int, match.groups())] if match else []


def find_snapshots(template: str, folder: Any) -> list[tuple[int, str]]:
    """The modification times and names of the matching files: by their counts, then by age."""
    wildcard, exact = _patterns(template)
    found = [
        (_counts(template, name), time, [*map(int, re.findall(r"\d+", name))], name)
        for name, time in storage.snapshots(folder).find(wildcard).items()
        if re.fullmatch(exact, name) and not ledger.SET_ASIDE.match(os.path.basename(name))
    ]
    return [(time, name) for _, time, _, name in sorted(found)]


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
        self._ledger = ledger.Ledger("_files")  # until a trainer gives it that of the run
        self._folder: storage.Location | None = None
        self._saved_at: int | None = None
        self._found: list[str] = []

    def _subject(self, trainer: Any) -> Any:
        return trainer if self._target is None else self._target

    def _name(self, trainer: Any) -> str:
        return self.filename(trainer) if callable(self.filename) else self.filename.format(trainer)

    def _join(self, trainer: Any) -> storage.Location:
        if isinstance(trainer, Trainer):
            self._ledger = trainer._ledger
        self._folder = storage.snapshots(trainer.out)
        return self._folder

    def _series(self, prefix: str = "") -> str:
        return "" if callable(self.filename) else ledger.prefixed(prefix, self.filename)

    def restore(self, trainer: Any) -> None:
        if self._restored:
            return
        self._restored, folder = True, self._join(trainer)
        below = os.path.dirname(self._series().partition("{")[0])
        ledger.require_writable(folder / below)
        if not callable(self.filename):
            for prefix in "", INTERRUPTED:
                folder.discard_partial(_patterns(self._series(prefix))[0])
        if self.autoload:
            self._load_furthest(trainer)

    initialize = restore

    def candidates(self, trainer: Any) -> list[str]:
        """The names to resume from, the furthest last. A trainer's files say how far they are."""
        folder = self._join(trainer)
        names = [name for _, name in find_snapshots(self.filename, folder)]
        if not self.saves_trainer:
            return names
        names += [name for _, name in find_snapshots(self._series(INTERRUPTED), folder)]
        positions = {name: self._ledger.position_of(folder / name) for name in names}
        names = sorted(positions, key=lambda name: positions[name] or (math.inf,))
        ledger.require_one_run({str(folder / n): at[1] for n in names if (at := positions[n])})
        return names

    def resumed_from(self, trainer: Any, names: list[str], name: str) -> None:
        """Take over one of the :meth:`candidates`, and clear away those that were passed over."""
        folder, position = self._join(trainer), names.index(name)
        self._ledger.adopt(folder, name, self._series())
        if self.saves_trainer:
            trainer._from_furthest = True
        for passed in names[position + 1 :]:
            ledger.move_aside(folder / passed)
        self._found = [] if self.saves_trainer else names[: position + 1]

    def _load_furthest(self, trainer: Any) -> None:
        damage, folder, names = None, self._join(trainer), self.candidates(trainer)
        for name in reversed(names):
            if (damage := try_resuming(folder / name, self._subject(trainer))) is None:
                print(f"Resuming from {folder / name}", file=sys.stderr)
                self.resumed_from(trainer, names, name)
                return
        if damage is not None:
            message = f"snapshot: no file in {folder} is whole; remove them to start anew"
            raise serializers.FileFormatError(message) from damage

    def __call__(self, trainer: Any) -> None:
        self._save(trainer)

    def _save(
        self, trainer: Any, prefix: str = "", series: str | None = None, name: str | None = None
    ) -> None:
        if self.condition is not None and not self.condition():
            return
        folder, name = self._join(trainer), ledger.prefixed(prefix, name or self._name(trainer))
        resuming.synchronize(trainer.updater)
        arrays = serializers.npz.serialize(self._subject(trainer))
        with self._ledger.writing(folder, name, self._series(series or prefix), arrays):
            self.writer(name, folder if storage.snapshots().root else trainer.out, arrays)
        self._saved_at = trainer.updater.iteration
        # If only this object was resumed, the counts began anew, and higher ones now are older.
        found, self._found = self._found, []
        for other in found:
            if _counts(self.filename, other) > _counts(self.filename, name):
                ledger.move_aside(folder / other)
        self._prune()

    def _prune(self) -> None:
        if self.n_retains > 0 and self._folder is not None and self._saved_at is not None:
            for prefix, keep in ("", self.n_retains), (INTERRUPTED, 1), (_FAILED, 1):
                flaws = self._ledger.flaws(self._folder, self._series(prefix))
                self._ledger.prune(self._folder, flaws, keep)

    def _name_is_free(self, trainer: Any) -> bool:
        folder, name = self._join(trainer), self._name(trainer)
        return name not in self._ledger.records and not (folder / name).exists()

    def rescue(self, trainer: Any) -> None:
        if self._saved_at == trainer.updater.iteration:
            return
        try:
            name = self._name(trainer)
        except LookupError:  # it names a value that is not reported in this iteration
            if self.saves_trainer:
                self._save(trainer, INTERRUPTED, name=f"snapshot_iter_{trainer.updater.iteration}")
            return
        regular = self.periodic and self.condition is None
        means_latest = self.saves_trainer and name == self.filename
        if regular and (means_latest or self._name_is_free(trainer)):
            self._save(trainer)
        elif self.saves_trainer:
            self._save(trainer, INTERRUPTED)

    def on_error(self, trainer: Any, exc: Exception, tb: Any) -> None:
        if self._snapshot_on_error:
            plain = self.periodic and self._name_is_free(trainer)
            self._save(trainer, "" if plain else _FAILED, _FAILED)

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
        snapshot_on_error: Whether to save when the loop raises, perhaps in mid-update. That file
            takes the place of no other: if the name is taken, it is ``failed.NAME``.
        n_retains: If positive, how many of this run's newest files to keep, besides the last whose
            weights are finite; ``num_retain`` is an alias.
        autoload: Whether the run begins by loading the furthest file that is whole.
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
