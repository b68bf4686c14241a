"""A trainer that trains nothing, for testing extensions and triggers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kusari.training import Trainer


def get_trainer_with_mock_updater(
    stop_trigger: Any = (10, "iteration"),
    iter_per_epoch: float = 10,
    extensions: Iterable[Any] | None = None,
) -> Trainer:
    """A trainer whose updater is a ``Mock`` that only counts iterations and epochs."""
    from unittest import mock

    from kusari.training import Trainer

    updater = mock.Mock(iteration=0, epoch=0, epoch_detail=0, previous_epoch_detail=None)
    updater.is_new_epoch = True
    updater.get_all_optimizers.return_value = {}

    def update() -> None:
        updater.update_core()
        updater.iteration += 1
        updater.previous_epoch_detail, before = updater.epoch_detail, updater.epoch
        updater.epoch_detail = updater.iteration / iter_per_epoch
        updater.epoch = int(updater.epoch_detail)
        updater.is_new_epoch = updater.epoch != before

    updater.update = update
    return Trainer(updater, stop_trigger, extensions=extensions)
