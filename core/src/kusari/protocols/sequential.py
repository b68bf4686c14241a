"""A model that is a list of layers, each applied to the result of the one before."""

from __future__ import annotations

import contextlib
import copy
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Self

from kusari.autograd.variable import Variable
from kusari.protocols.chain import ChainList, follow_device
from kusari.protocols.link import Link
from kusari.protocols.serializer import AbstractSerializer, Deserializer

Layer = Callable[..., Any]


class Sequential(ChainList):
    """Calls links and plain functions in turn. A tuple result becomes several arguments.

    It is a list of its layers. The links among them are its children, and are named as in Chainer,
    so that files load both ways: ``Sequential(a, b, c, d)`` numbers them a, d, c, b.
    """

    def __init__(self, *layers: Layer) -> None:
        super().__init__()
        self._layers: list[Any] = []
        for layer in layers:
            self.append(layer)

    def forward(self, *x: Any) -> Variable:
        """The last layer's result, which type checkers take for a Variable."""
        if not self._layers:
            raise RuntimeError("Sequential: there are no layers to call")
        result: Any = x
        for layer in self._layers:
            result = layer(*result) if isinstance(result, tuple) else layer(result)
        return result

    def _shown_parts(self) -> list[tuple[str, Any]]:
        return [(str(position), _describe(layer)) for position, layer in enumerate(self._layers)]

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __setitem__(self, index: Any, layer: Any) -> None:
        position = range(len(self))[index]
        if isinstance(position, range):
            raise TypeError("Sequential: expected one position to assign to, got a slice")
        follow_device(_require_callable(layer), self._layers[position], self)
        del self[position]
        self.insert(position, layer)

    def __delitem__(self, index: Any) -> None:
        positions = range(len(self))[index]
        for position in sorted(positions)[::-1] if isinstance(positions, range) else [positions]:
            layer = self._layers.pop(position)
            if isinstance(layer, Link):
                super().__delitem__([child is layer for child in self._children].index(True))

    def insert(self, i: int, layer: Layer) -> None:
        """Add a layer before position ``i``."""
        _require_callable(layer)
        if not -len(self) <= i <= len(self):
            raise IndexError(f"Sequential: cannot insert at {i} among {len(self)} layers")
        if isinstance(layer, Link):
            super().insert(self._child_position(i + len(self) if i < 0 else i), layer)
        self._layers.insert(i, layer)

    def _child_position(self, i: int) -> int:
        """Chainer's numbering: one past the position of the first link that comes before ``i``."""
        earlier = (n for n in range(i) if isinstance(self._layers[n], Link))
        return next(earlier, 0) + 1 if i else 0

    def extend(self, sequential: Iterable[Layer]) -> None:
        """Append each of the layers."""
        for layer in list(map(_require_callable, sequential)):
            self.append(layer)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *_require_sequential(other))

    def __iadd__(self, other: Any) -> Self:  # type: ignore[misc]
        self.extend(_require_sequential(other))
        return self

    def remove_by_layer_type(self, type_name: str) -> None:
        """Drop the links of the class, and the functions, called ``type_name``."""
        for position in reversed(range(len(self))):
            if _type_name(self[position]) == type_name:
                del self[position]

    def count_by_layer_type(self, type_name: str) -> int:
        """Count the links of the class, and the functions, called ``type_name``."""
        return sum(_type_name(layer) == type_name for layer in self)

    def flatten(self) -> Sequential:
        """A new ``Sequential`` in which nested ones are replaced by their layers."""
        flat = Sequential()
        for layer in self:
            flat.extend(layer.flatten() if isinstance(layer, Sequential) else [layer])
        return flat

    def copy(self, mode: str = "share") -> Self:
        twin = super().copy(mode)
        layers, twin._layers, twin._children = twin._layers, [], []
        twin.extend(layers)  # numbers the links as if they had been appended
        return twin

    def serialize(self, serializer: AbstractSerializer) -> None:
        if isinstance(serializer, Deserializer):
            self._require_same_length(keys := serializer.stored_keys())
            wanted = {key.partition("/")[0] for key, readable in keys.items() if readable}
            if keys.get("numbering"):
                self._require_numbering(serializer("numbering", "").split(), wanted)
            elif "numbering" not in keys:
                self._doubt_numbering(serializer.states_numbering, wanted)
        elif self._numbering() != _plain_numbering(len(self._children)) or self._was_renumbered():
            serializer("numbering", " ".join(self._numbering()))
        super().serialize(serializer)

    def _was_renumbered(self) -> bool:
        return self._numbering() != self._appended()._numbering()

    def _require_numbering(self, stored: list[str], wanted: Collection[str]) -> None:
        own = self._numbering()
        if any(own.index(key) != stored.index(key) for key in {*own} & {*stored} & {*wanted}):
            raise ValueError(
                "Sequential: the saved one numbers its links in another way. That depends on the "
                "functions before the first link, and on which layers were replaced or inserted; "
                "load into a Sequential with the same changes, and change that afterwards"
            )

    def _doubt_numbering(self, is_plain: bool, wanted: Collection[str]) -> None:
        """For a file without a numbering. Unless it would have one, that says nothing."""
        if is_plain:
            self._require_numbering(_plain_numbering(len(self._children)), wanted)
        elif self._was_renumbered():
            warnings.warn(
                "Sequential: its layers were replaced or inserted, which renumbers them. The "
                "weights go to the wrong layers, unless an older Kusari or Chainer saved this "
                "file after the same changes; load first, and change the layers afterwards",
                stacklevel=3,
            )

    def _refuse_counted_keys(self, sources: dict[str, str]) -> None:
        """Raise if another framework's keys, one for each child, count the layers as they come."""
        keys = [key for key in self._numbering() if key in sources]
        if keys == (rising := sorted(keys, key=int)):
            return
        paths = [sources[key].split(".") for key in rising]
        parts = next((each for each in zip(*paths, strict=False) if len(set(each)) > 1), ("",))
        counts = [int(part) for part in parts if part.isdecimal()]
        if len(counts) == len(keys) and counts == sorted(set(counts)):
            raise ValueError(
                "load_state_dict: these weights would go to the wrong layers, as a Sequential's "
                f"links have the keys {', '.join(self._numbering())}, in the order of its layers; "
                "map each key to its layer's .name"
            )

    def copyparams(self, link: Any, copy_persistent: bool = True) -> None:
        is_alike = isinstance(link, Sequential) and len(link._children) == len(self._children)
        if not is_alike or link._numbering() == self._numbering():
            return super().copyparams(link, copy_persistent)
        own, other = ([x for x in each if isinstance(x, Link)] for each in (self, link))
        for layer, source in zip(own, other, strict=True):
            layer._require_counterparts(source)
        for layer, source in zip(own, other, strict=True):
            layer.copyparams(source, copy_persistent)

    def _numbering(self) -> list[str]:
        """The key of each link, in the order of the layers."""
        numbers = {id(child): number for number, child in enumerate(self._children)}
        return [str(numbers.get(id(x))) for x in self._layers if isinstance(x, Link)]

    def _appended(self) -> Sequential:
        """One of the same form, whose layers were added in their order."""
        twins = {id(x): Link() for x in self._layers if isinstance(x, Link)}
        return Sequential(*(twins.get(id(x), id) for x in self._layers))

    def _require_same_length(self, keys: dict[str, bool]) -> None:
        """Most links are numbered from the end, so another length shifts their weights."""
        stored, wanted = set(), set()
        for key, readable in keys.items():
            head, slash, _ = key.partition("/")
            if slash and head.isdecimal():
                stored.add(int(head))
                wanted.update([int(head)] if readable else [])
        own = [
            number
            for number, child in enumerate(self._children)
            if any(link._params or link._persistent for link in child.links())
            or (number in stored and any(map(_saves_by_itself, child.links())))
        ]
        turn = self._child_position(len(self))  # the numbers below it never move
        if not own or max(stored, default=own[-1]) == own[-1] or own[-1] < turn:
            return
        whole = max(stored) + 1 - len(stored) <= len(self._children) - len(own)  # no selection
        if whole and max(wanted, default=-1) >= turn:
            raise ValueError(
                f"Sequential: cannot load a file of {len(stored)} links into {len(own)}, as "
                "Chainer's numbering would give their weights to other layers; load it into a "
                "Sequential as it was saved, and add or delete layers afterwards"
            )

    def _share(self) -> Self:
        twin = super()._share()
        twins = dict(zip(map(id, self._children), twin._children, strict=True))
        twin._layers = [twins[id(each)] if id(each) in twins else copy.copy(each) for each in self]
        return twin


def _plain_numbering(count: int) -> list[str]:
    """That of so many links that were appended, with no function before the first."""
    return [str(-position % count) for position in range(count)]


def _saves_by_itself(link: Link) -> bool:
    return type(link).serialize not in (Link.serialize, Sequential.serialize)


def _describe(layer: Layer) -> Link | str:
    """A link as it is, and a function as text. For a lambda, that is the line that defines it."""
    if getattr(layer, "__name__", None) == "<lambda>":
        with contextlib.suppress(OSError):
            return inspect.getsource(layer).strip().removesuffix(",")
    return layer if isinstance(layer, Link) else str(layer)


def _type_name(layer: Layer) -> str:
    own = None if isinstance(layer, Link) else getattr(layer, "__name__", None)
    return own or type(layer).__name__


def _require_callable(layer: Any) -> Layer:
    if not callable(layer):
        raise ValueError(f"Sequential: expected a callable layer, got {type(layer).__name__}")
    return layer


def _require_sequential(other: Any) -> Sequential:
    if not isinstance(other, Sequential):
        raise ValueError(f"Sequential: expected a Sequential to add, got {type(other).__name__}")
    return other
