"""What ``Variable``'s methods call in the layers above it, which fill this in on import."""

from types import SimpleNamespace

#: Operators and methods by name, such as ``add`` and ``reshape``, and the engine's ``backward``.
late = SimpleNamespace()
