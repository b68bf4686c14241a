"""The private helpers with which code written for Chainer looks for snapshot files."""

from __future__ import annotations

from kusari.training.extensions.snapshots import find_snapshots

__all__: list[str] = []


def _find_snapshot_files(fmt: str, path: str) -> list[tuple[float, str]]:
    return [(nanoseconds / 1e9, name) for nanoseconds, name in find_snapshots(fmt, path)]


def _find_latest_snapshot(fmt: str, path: str) -> str | None:
    return next((name for _, name in reversed(find_snapshots(fmt, path))), None)


def _find_stale_snapshots(fmt: str, path: str, n_retains: int) -> list[str]:
    return [name for _, name in find_snapshots(fmt, path)[:-n_retains]]
