"""The protocol through which an object's one ``serialize`` method both saves and loads it."""

from __future__ import annotations

from typing import Any


class AbstractSerializer:
    """``serializer(key, value)`` handles one value, and ``serializer[key]`` descends a level."""

    def __getitem__(self, key: str) -> AbstractSerializer:
        raise NotImplementedError

    def __call__(self, key: str, value: Any) -> Any:
        """Save or load an array, a scalar or ``None``; return what the caller should now hold.

        Loading writes into an array in place, and returns the stored array for ``None``.
        """
        raise NotImplementedError


class Serializer(AbstractSerializer):
    """The side that saves."""

    def save(self, obj: Any) -> None:
        """Call ``obj.serialize`` with this serializer."""
        obj.serialize(self)


class Deserializer(AbstractSerializer):
    """The side that loads.

    Attributes:
        states_numbering: Whether the file has the ``numbering`` of each Sequential that needs one.
    """

    states_numbering = False

    def load(self, obj: Any) -> None:
        """Call ``obj.serialize`` with this deserializer."""
        obj.serialize(self)

    def stored_keys(self) -> dict[str, bool]:
        """The keys below this level, if it can list them; each with whether it may be read."""
        return {}

    def restore_on_failure(self, obj: object) -> None:
        """Have ``obj`` get back the attributes that it has now, should this load fail.

        A failed load undoes array writes and ``x = serializer(key, x)`` by itself. A ``serialize``
        method that changes anything else calls this first.
        """
