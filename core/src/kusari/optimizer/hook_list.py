"""The named callbacks that run before or after an update."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

UpdateHook = Callable[..., Any]


class HookList(dict[str, tuple[str, UpdateHook]]):
    """Maps each name to a timing and a hook, in the order of addition."""

    def add(self, hook: UpdateHook, name: str | None, timing: str) -> None:
        """Register ``hook``. The timing 'auto' means its ``timing`` attribute, or else 'pre'."""
        if not callable(hook):
            raise TypeError(f"add_hook: expected a callable, got {type(hook).__name__}")
        if timing not in ("pre", "post", "auto"):
            raise ValueError(
                f"add_hook: expected the timing 'pre', 'post' or 'auto', got {timing!r}"
            )
        if timing == "auto":
            timing = "post" if getattr(hook, "timing", "pre") == "post" else "pre"
        if name is None:
            name = getattr(hook, "name", getattr(hook, "__name__", None))
        if name is None:
            raise ValueError("add_hook: the hook has no name attribute, so pass a name")
        if name in self:
            raise KeyError(f"add_hook: a hook called {name!r} is already there")
        self[name] = timing, hook

    def remove(self, name: str) -> None:
        """Drop the hook of that name."""
        if self.pop(name, None) is None:
            raise KeyError(f"remove_hook: there is no hook called {name!r}")

    def at(self, timing: str) -> list[UpdateHook]:
        """The hooks of one timing."""
        if timing not in ("pre", "post"):
            raise ValueError(f"call_hooks: expected the timing 'pre' or 'post', got {timing!r}")
        return [hook for when, hook in self.values() if when == timing]
