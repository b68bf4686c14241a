"""What a snapshot holds beyond Chainer's keys, so that a run resumes bit for bit."""

from __future__ import annotations

import contextlib
import inspect
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from kusari.autograd.parameter import Parameter
from kusari.autograd.variable import Variable, as_array
from kusari.devices.device import Device
from kusari.devices.registry import is_array
from kusari.dtypes import dtype_kind
from kusari.serializer import AbstractSerializer, Deserializer
from kusari.training import generators, stored
from kusari.training.settings import Settings
from kusari.training.updaters import ParallelUpdater
from kusari.trees import flatten, leaves_of, mapped, rebuild
from kusari.utils.users_code import names_in

#: The version of what ``Trainer.serialize`` writes. Chainer's snapshots, which have none, are 0.
FORMAT_VERSION = 2
#: By the path of a link's attribute: its value with a word for each array, and those arrays.
RecurrentState = dict[str, tuple[Any, list[Any]]]


def _links(updater: Any) -> Iterator[tuple[str, Any]]:
    models = {name: each.target for name, each in updater.get_all_optimizers().items()}
    if isinstance(updater, ParallelUpdater):
        models |= updater._models
    for name, model in models.items():
        yield from ((name + path.rstrip("/"), link) for path, link in model.namedlinks())


def _devices(updater: Any) -> dict[str, Device]:
    """Those in use. Asking all would wake up an idle GPU."""
    used = [getattr(updater, "input_device", None)]
    if isinstance(updater, ParallelUpdater):
        used += updater._devices.values()
    if hasattr(updater, "get_all_optimizers"):
        used += [link.device for _, link in _links(updater)]
    return {device.name: device for device in used if isinstance(device, Device)}


def synchronize(updater: Any) -> None:
    """Raise any error that a device has yet to report, before results of its work are written."""
    for device in _devices(updater).values():
        device.synchronize()


def _host_states(private: generators.Getters) -> dict[str, Any]:
    shared = {"python": random.getstate(), "numpy": numpy.random.get_state(legacy=False)}
    return shared | generators.states(private)


def _set_host_states(private: generators.Getters, states: Mapping[str, Any]) -> None:
    for path in private.keys() & states.keys():
        generators.set_state(private[path](), states[path])
    generators.set_state(random.random.__self__, states.get("python"))  # type: ignore[attr-defined]
    generators.set_state(numpy.random.mtrand._rand, states.get("numpy"))


def random_states(updater: Any, private: generators.Getters) -> dict[str, Any]:
    """The state of every generator that training may draw from."""
    states = _host_states(private)
    for name, device in _devices(updater).items():
        if type(device).random_state is not Device.random_state:
            try:
                states[name] = device.random_state()
                stored.encode(states[name])
            except TypeError as error:
                raise TypeError(f"cannot save the random state of {name}: {error}") from error
    return states


def set_random_states(updater: Any, private: generators.Getters, states: Mapping[str, Any]) -> None:
    """Return to :func:`random_states`. A generator that is new to the run is left alone."""
    for name, device in _devices(updater).items():
        if name in states:
            device.set_random_state(states[name])
    _set_host_states(private, states)


class Mark:
    """Where the iterators and the host's generators stand: all that loading a batch changes."""

    def __init__(self, updater: Any, private: generators.Getters) -> None:
        self._updater, self._private = updater, private
        self._steps, self._random = self._count_steps(), _host_states(private)
        named = vars(updater).get("_iterators", {}) | vars(updater).get("_feeds", {})
        iterators = (getattr(each, "actual_iterator", each) for each in named.values())
        self._positions = [
            (held, name, dict(value) if isinstance(value, dict) else value)
            for held in (getattr(each, "__dict__", {}) for each in iterators)
            for name, value in held.items()
            if isinstance(value, (int, float, tuple, numpy.ndarray)) or name == "_orders"
        ]

    def _count_steps(self) -> list[int]:
        return [each.t for each in self._updater.get_all_optimizers().values()]

    def rewind(self) -> bool:
        """Go back there; or return false, if an optimizer has stepped since."""
        if self._count_steps() != self._steps:
            return False
        for held, name, value in self._positions:
            held[name] = value
        _set_host_states(self._private, self._random)
        return True


def _kind(leaf: Any) -> str | None:
    if isinstance(leaf, Variable) and not isinstance(leaf, Parameter):
        return "variable"
    return "none" if leaf is None else "array" if is_array(leaf) else None


def _recurrent(updater: Any) -> Iterator[tuple[str, Any]]:
    """The state of links that have a ``reset_state``: their Variables, and all that it resets."""
    for path, link in _links(updater):
        if not hasattr(link, "reset_state"):
            continue
        code = getattr(link.reset_state, "__code__", None)
        reset = {*(names_in(code) if code else ()), *getattr(link, "state_names", ())}
        for name in dir(link):
            value = inspect.getattr_static(link, name, 0)
            is_reset = name in reset and name not in link._persistent
            if _kind(value) == "variable" or (is_reset and all(map(_kind, leaves_of(value)))):
                yield f"{path}/{name}", value


def serialize_recurrent(
    serializer: AbstractSerializer, updater: Any, start: Settings, loaded: RecurrentState | None
) -> RecurrentState | None:
    """Save or load the state of recurrent links, which their own files leave out.

    Returns what is ``loaded`` for :func:`set_recurrent`. That is of no use to a run that starts
    from another batch size.
    """
    own_sizes = [values.get("batch_size") for path, values in start.items() if ":iterator:" in path]
    below = serializer["_recurrent"]
    if not isinstance(serializer, Deserializer):
        state = loaded or {
            key: (mapped(_kind, value), list(map(as_array, leaves_of(value))))
            for key, value in _recurrent(updater)
        }
        kinds = {key: each for key, (each, _) in state.items()}
        stored.document(serializer, "_recurrent_keys", [own_sizes, kinds])
        for key, (_, arrays) in state.items():
            for number, array in enumerate(arrays):
                below(f"{key}/{number}", array)
        return loaded
    with contextlib.suppress(KeyError):  # before version 2, it was not saved
        sizes, kinds = stored.document(serializer, "_recurrent_keys", [None, {}])
        state = {
            key: (each, [below(f"{key}/{n}", None) for n in range(len(leaves_of(each)))])
            for key, each in kinds.items()
        }
        return state if sizes == own_sizes else None
    return None


def set_recurrent(updater: Any, state: RecurrentState) -> None:
    """Give the links their state, without its history."""
    links = dict(_links(updater)) if state else {}
    for key, (kinds, arrays) in state.items():
        path, _, name = key.rpartition("/")
        if path in links and hasattr(link := links[path], "reset_state"):
            sent = zip(leaves_of(kinds), link.device.send(arrays), strict=True)
            leaves = (Variable(x) if kind == "variable" else x for kind, x in sent)
            setattr(link, name, rebuild(flatten(kinds, []), leaves))


def scalars(observation: Mapping[str, Any]) -> dict[str, Any]:
    """The reported values that are real scalars, or pairs of one and its weight."""

    def is_scalar(value: Any) -> bool:
        value = as_array(value)
        if is_array(value) or isinstance(value, numpy.generic):
            return value.ndim == 0 and dtype_kind(value.dtype) in "biuf"
        return isinstance(value, (int, float))

    return {
        key: value
        for key, value in observation.items()
        if all(map(is_scalar, value if isinstance(value, tuple) else [value]))
    }
