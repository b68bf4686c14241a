"""What a snapshot holds beyond Chainer's keys, so that a run resumes bit for bit."""

from __future__ import annotations

import numbers
import random
import warnings
from collections.abc import Mapping
from typing import Any

import numpy

from kusari.autograd.variable import as_array
from kusari.devices.device import Device
from kusari.devices.registry import is_array
from kusari.training import stored
from kusari.training.updaters import ParallelUpdater

#: The version of what ``Trainer.serialize`` writes. Chainer's snapshots, which have none, are 0.
FORMAT_VERSION = 1

Settings = dict[str, dict[str, Any]]


def _devices(updater: Any) -> dict[str, Device]:
    """Those in use that have a generator of their own. Asking all would wake up an idle GPU."""
    used = [getattr(updater, "input_device", None)]
    if isinstance(updater, ParallelUpdater):
        used += updater._devices.values()
    for optimizer in updater.get_all_optimizers().values():
        used += [link.device for link in optimizer.target.links()]
    return {
        device.name: device
        for device in used
        if isinstance(device, Device) and type(device).random_state is not Device.random_state
    }


def random_states(updater: Any) -> dict[str, Any]:
    """The state of every generator that training may draw from."""
    states = {"python": random.getstate(), "numpy": numpy.random.get_state(legacy=False)}
    for name, device in _devices(updater).items():
        try:
            stored.encode(state := device.random_state())
            states[name] = state
        except TypeError as error:
            warnings.warn(f"cannot save the random state of {name}: {error}", stacklevel=2)
    return states


def set_random_states(updater: Any, states: Mapping[str, Any]) -> None:
    """Return to :func:`random_states`. A device that is new to the run is left alone."""
    for name, device in _devices(updater).items():
        if name in states:
            device.set_random_state(states[name])
    random.setstate(states["python"])
    numpy.random.set_state(states["numpy"])


def settings(updater: Any) -> Settings:
    """The numerical hyperparameters of each optimizer."""
    return {
        name: {
            key: value
            for key, value in vars(optimizer.hyperparam).items()
            if isinstance(value, numbers.Real)
        }
        for name, optimizer in updater.get_all_optimizers().items()
        if hasattr(optimizer, "hyperparam")
    }


def carry_settings(updater: Any, start: Settings, saved_start: Settings, saved: Settings) -> None:
    """Redo what the earlier run did to each hyperparameter that this one starts from alike."""
    for name, values in start.items():
        for key, value in values.items():
            if saved_start.get(name, {}).get(key) == value and key in saved.get(name, {}):
                setattr(updater.get_all_optimizers()[name].hyperparam, key, saved[name][key])


def scalars(observation: Mapping[str, Any]) -> dict[str, Any]:
    """The reported values that are real scalars, or pairs of one and its weight."""

    def is_scalar(value: Any) -> bool:
        value = as_array(value)
        if is_array(value) or isinstance(value, numpy.generic):
            return value.ndim == 0 and value.dtype.kind in "biuf"
        return isinstance(value, (int, float))

    return {
        key: value
        for key, value in observation.items()
        if all(map(is_scalar, value if isinstance(value, tuple) else [value]))
    }
