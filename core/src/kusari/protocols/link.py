"""The building block of models: parameters, persistent values and a ``forward``."""

from __future__ import annotations

import copy
import functools
import reprlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar

import numpy

from kusari.autograd import hooks
from kusari.kernels.copying import copyto
from kusari.protocols import link_dtypes, link_state
from kusari.protocols.device_resident import DeviceResident, DeviceResidentsVisitor
from kusari.protocols.initializer import NaN, fill
from kusari.protocols.link_hook import LinkCall, LinkHook
from kusari.protocols.parameter import Parameter
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.protocols.unfilled import is_unfilled, writable
from kusari.runtime.configuration import (
    get_dtype,
    this_thread,
)
from kusari.runtime.containers import leaves_of
from kusari.runtime.dtypes import DType, is_float
from kusari.runtime.interrupts import unfailing_exit
from kusari.runtime.registry import is_array

#: Code that names one of these may yet register what it has put into a list.
_REGISTERING = frozenset(("add_link", "setattr"))

if TYPE_CHECKING:
    _P = ParamSpec("_P")
    _R = TypeVar("_R", covariant=True)

    class _HasForward(Protocol[_P, _R]):
        def forward(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...


def _calling_frame() -> FrameType:
    """That of the program, from which Kusari was called."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("kusari."):
        frame = frame.f_back
    return frame


class _InitScope:
    def __init__(self, link: Link) -> None:
        self._link, self._outermost = link, False

    def _is_open(self) -> bool:
        return self._outermost

    def __enter__(self) -> None:
        link = self._link
        if "_params" not in vars(link):
            raise RuntimeError(f"{type(link).__name__}: call super().__init__() before init_scope")
        if not link._within_init_scope:
            self._outermost = True
            link._assigned_in_scope, link._within_init_scope = [], True

    @unfailing_exit
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._outermost:
            link = self._link
            link._within_init_scope = self._outermost = False
            names = vars(link).pop("_assigned_in_scope", ())
            if kind is None and _REGISTERING.isdisjoint(_calling_frame().f_code.co_names):
                for name in names:
                    link._refuse_strays(name)


class Link(DeviceResident):
    """A layer. Parameters that are assigned as attributes inside :meth:`init_scope` belong to it.

    Its walks (:meth:`params`, :meth:`links` and the like) cover all links below it too.

    Args:
        **params: The older way to add parameters: a shape, or a shape and a dtype, for each name.

    Attributes:
        name: Its name in the link that holds it.
    """

    name: str | None = None
    _local_link_hooks: dict[str, LinkHook] | None = None
    _within_init_scope = False
    _assigned_in_scope: list[str]
    _keeps_statistics = False
    _params: set[str]
    _persistent: set[str]

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._params, self._persistent = set(), set()
        for name, spec in params.items():
            with_dtype = isinstance(spec, tuple) and len(spec) == 2 and not _is_length(spec[1])
            self.add_param(name, *(spec if with_dtype else (spec,)))

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        bases = [base for base in cls.__mro__ if "summary" in vars(base)]
        if bases[0] is Link and len(bases) > 1:  # Chainer's links would not hide a mixin's
            type.__setattr__(cls, "summary", vars(bases[1])["summary"])

    @classmethod
    def from_params(cls, *args: Any, **kwargs: Any) -> Self:
        """Build a link around existing arrays; the links that can do so override this."""
        raise NotImplementedError(f"{cls.__name__} has no from_params")

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        """The names and values that ``str`` shows; by default, the shapes of its weights."""
        is_bare = type(self).__module__ == "kusari"  # which prints as in Chainer
        return iter(() if is_bare else self._shown_shapes().items())

    def _shown_shapes(self) -> dict[str, Any]:
        """Of its own weights; ``None`` for one that has no shape yet."""
        params = ((name, vars(self)[name]) for name in sorted(getattr(self, "_params", ())))
        return {name: None if each._array is None else each.shape for name, each in params}

    def _shown_parts(self) -> list[tuple[str, Any]]:
        """What is shown below it: links, and descriptions of other layers."""
        return self._named_children()

    def __str__(self) -> str:
        specs = ", ".join(f"{name}={value}" for name, value in self.printable_specs)
        return f"{type(self).__name__}({specs})"

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        is_ours = type(self).__str__.__module__.startswith("kusari.")  # a user's may call this
        return str(self) if is_ours else object.__repr__(self)

    def _repr_html_(self) -> str:
        from kusari.protocols import link_display  # which needs this class

        return link_display.boxes(self)

    def summary(self, *args: Any, **kwargs: Any) -> str:
        """A table of its links, with their weights and the shapes of their results for this input.

        The call is made in test mode on copies of what the links hold, so they stay as they are,
        and so do the random generators. Without arguments, nothing is called.
        """
        from kusari.protocols import link_display

        return link_display.summary(self, args, kwargs)

    if TYPE_CHECKING:  # a call has the signature of the subclass's ``forward``

        def forward(self, *args: Any, **kwargs: Any) -> Any: ...

        def __call__(self: _HasForward[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R: ...

    else:

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            shared = this_thread.mode.link_hooks
            if not (shared or self._local_link_hooks):
                if (stand_by := this_thread.stand_by) is not None:
                    return stand_by.call(self, args, kwargs)
                return self._forward_method()(*args, **kwargs)
            observers = list((shared | self.local_link_hooks).values())
            for hook in observers:
                hook.forward_preprocess(LinkCall(self, "forward", args, kwargs))
            out = self._forward_method()(*args, **kwargs)
            for hook in observers:
                hook.forward_postprocess(LinkCall(self, "forward", args, kwargs, out))
            return out

    def _forward_method(self) -> Any:
        """``forward``, unless a base class after ``Link`` has a ``__call__``."""
        if _inherits_call(type(self).__mro__):
            return super().__call__  # type: ignore[misc]
        return self.forward

    @property
    def within_init_scope(self) -> bool:
        """Whether an :meth:`init_scope` block is open."""
        return self._within_init_scope

    def init_scope(self) -> _InitScope:
        """A block in which assigning a parameter, or a link to a chain, registers it.

        A list or dictionary of them is refused, unless each is also registered by itself.
        """
        return _InitScope(self)

    def _refuse_strays(self, name: str) -> None:
        """Raise if an attribute holds parameters that belong to no link. Those have no name."""
        for each in leaves_of(vars(self).get(name)):
            learns = isinstance(each, Link) and any(True for _ in each.params())
            if (learns or isinstance(each, Parameter)) and each.name is None:
                raise TypeError(
                    f"{type(self).__name__}.{name}: init_scope cannot register this "
                    f"{type(each).__name__}, so it would be neither trained nor saved. Assign "
                    "links to a Chain, one by one or as a ChainList; or else outside of init_scope"
                )

    def __setattr__(self, name: str, value: Any) -> None:
        if (recorder := this_thread.recorder) is not None:
            recorder.assigning(self, name)
        if name == "requires_grad" and isinstance(value, (int, numpy.bool_)):
            caller = _calling_frame()  # an option that a constructor stores thaws nothing
            in_own = caller.f_code.co_name == "__init__" and caller.f_locals.get("self") is self
            is_option = value and in_own
            for param in self.params() if "_params" in vars(self) and not is_option else ():
                param.requires_grad = bool(value)
        if self._within_init_scope:
            self._assigned_in_scope.append(name)
        if self._within_init_scope and isinstance(value, Parameter):
            value.name = name
            self._params.add(name)
            self._persistent.discard(name)
            if self._device is not None:
                value.to_device(self._device)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._params.discard(name)
        self._persistent.discard(name)
        super().__delattr__(name)

    def _require_free(self, name: str) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} already has an attribute {name!r}")

    def add_param(
        self, name: str, shape: Any = None, dtype: Any = numpy.float32, initializer: Any = None
    ) -> None:
        """Register a new parameter. ``dtype`` applies only if there is no ``initializer``."""
        self._require_free(name)
        with self.init_scope():
            setattr(
                self, name, Parameter(NaN(dtype) if initializer is None else initializer, shape)
            )

    def add_persistent(self, name: str, value: Any) -> None:
        """Add an attribute that is saved and moved with the link, but not trained."""
        self._require_free(name)
        vars(self)[name] = value
        self.register_persistent(name)

    def register_persistent(self, name: str) -> None:
        """Make an existing attribute persistent."""
        if not hasattr(self, name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r} to register")
        self._persistent.add(name)
        self._params.discard(name)

    def _named_children(self) -> list[tuple[str, Link]]:
        return []

    def children(self) -> Iterator[Link]:
        """The links directly below it."""
        return iter(())

    def links(self, skipself: bool = False) -> Iterator[Link]:
        """Itself and every link below it, parents first."""
        if not skipself:
            yield self
        for _, child in self._named_children():
            yield from child.links()

    def namedlinks(self, skipself: bool = False) -> Iterator[tuple[str, Link]]:
        """:meth:`links` with their paths, such as ``'/block/conv'``."""
        if not skipself:
            yield "/", self
        for name, child in self._named_children():
            yield f"/{name}", child
            for path, link in child.namedlinks(True):
                yield f"/{name}{path}", link

    def params(self, include_uninit: bool = True) -> Iterator[Parameter]:
        """Every parameter, once for each name that it has."""
        attributes = self.__dict__
        for name in sorted(self._params):
            if include_uninit or attributes[name].is_initialized:
                yield attributes[name]
        for child in self.children():
            yield from child.params(include_uninit)

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Parameter]]:
        """:meth:`params` with their paths, such as ``'/block/conv/W'``."""
        attributes = vars(self)
        for name in sorted(self._params):
            if include_uninit or attributes[name].is_initialized:
                yield f"/{name}", attributes[name]
        for name, child in self._named_children():
            for path, param in child.namedparams(include_uninit):
                yield f"/{name}{path}", param

    def count_params(self) -> int:
        """The number of trainable values. A parameter with several names counts once."""
        sizes = {}
        for path, param in self.namedparams():
            if param.array is None:
                warnings.warn(f"count_params: {path} has no shape yet", stacklevel=2)
            else:
                sizes[id(param)] = param.size
        return sum(sizes.values())

    def cleargrads(self) -> None:
        """Forget all gradients. Call it before each backward pass."""
        for param in self.params():
            param.cleargrad()

    def zerograds(self) -> None:
        """Set all gradients to zeros. Deprecated, because :meth:`cleargrads` is cheaper."""
        warnings.warn("zerograds is deprecated; use cleargrads", DeprecationWarning, stacklevel=2)
        for param in self.params():
            param.zerograd()

    def _set_updates(self, enabled: bool) -> None:
        for param in self.params():
            if param.update_rule is None:
                param._updates_disabled = not enabled
            else:
                param.update_rule.enabled = enabled

    def enable_update(self) -> None:
        """Undo :meth:`disable_update`."""
        self._set_updates(True)

    def disable_update(self) -> None:
        """Have optimizers leave these parameters alone, also those that are set up later."""
        self._set_updates(False)

    @property
    def update_enabled(self) -> bool:
        """Whether an optimizer updates at least one of its parameters."""
        return any(
            param.requires_grad and param.update_rule is not None and param.update_rule.enabled
            for param in self.params()
        )

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        attributes = vars(self)
        for name in self._params:
            visitor.visit_variable(attributes[name])
        for name in self._persistent:
            if is_array(attributes[name]):
                attributes[name] = visitor.visit_array(attributes[name])
        for child in self.children():
            child.device_resident_accept(visitor)

    def astype(self, dtype: Any) -> Self:
        """Convert the floating-point parameters and persistent arrays of the whole hierarchy.

        Batch normalization stays in at least float32, since 16 bits lose its running averages.
        """
        dtype = get_dtype(dtype)
        if not is_float(dtype):
            raise TypeError(f"astype: expected a floating-point dtype, got {dtype}")
        link_dtypes.convert(self, dtype)
        return self

    def _adopt_dtype(self, dtype: DType) -> None:
        """After :meth:`astype`: convert its other arrays, and those that it makes later."""

    def copy(self, mode: str = "share") -> Self:
        """A copy of the whole hierarchy, without its name.

        Args:
            mode: 'share' gives new parameters over the same arrays, also those that are made
                later, and no gradients; 'copy' copies both; 'init' draws the arrays anew.
        """
        if mode == "share":
            twin = self._share()
        elif mode in ("copy", "init"):
            for link in self.links() if mode == "init" else ():
                link._before_drawing()
            twin = copy.deepcopy(self)
            for param in twin.params(include_uninit=False) if mode == "init" else ():
                param.initialize(param.shape)
                param._fill_grad(numpy.nan)
            if mode == "init":
                twin.enable_update()
        else:
            raise ValueError(f"copy: expected the mode 'share', 'copy' or 'init', got {mode!r}")
        twin.name = None
        return twin

    def _before_drawing(self) -> None:
        """Raise if it has weights that are no parameters."""

    def _share(self) -> Self:
        twin = copy.copy(self)
        twin._params, twin._persistent = set(self._params), set(self._persistent)
        twin._local_link_hooks = dict(self._local_link_hooks or {})
        for name in self._params:
            param = vars(twin)[name] = copy.copy(vars(self)[name])
            param.grad = None
        return twin

    def repeat(self, n_repeat: int, mode: str = "init") -> Any:
        """A ``Sequential`` of so many copies, each made by :meth:`copy` with ``mode``."""
        from kusari.protocols.sequential import Sequential  # a subclass

        return Sequential(*(self.copy(mode) for _ in range(n_repeat)))

    def copyparams(self, link: Link, copy_persistent: bool = True) -> None:
        """Take the values of a link of the same structure, which may be on another device."""
        self._require_counterparts(link)
        own, other = vars(self), vars(link)
        for name in self._params:
            own[name].copydata(other[name])
        for name in self._persistent if copy_persistent else ():
            if is_array(own[name]) and is_array(other[name]):
                copyto(own[name], other[name])
            elif is_array(other[name]):
                own[name] = self.device.send(copy.deepcopy(other[name]))
            else:
                own[name] = copy.deepcopy(other[name])
        sources = dict(link._named_children())
        for name, child in self._named_children():
            child.copyparams(sources[name], copy_persistent)

    def _require_counterparts(self, source: Link) -> None:
        """Refuse a ``source`` that does not fit, before anything is overwritten."""
        offered, links = dict(source.namedparams()), dict(source.namedlinks())
        for path, param in self.namedparams():
            if path not in offered:
                raise ValueError(f"copyparams: {type(source).__name__} has no parameter {path}")
            own, other = param.array, offered[path].array
            if own is not None and other is not None and own.shape != other.shape:
                raise ValueError(
                    f"copyparams: expected the shape {own.shape} for {path}, got {other.shape}"
                )
        for path, _ in self.namedlinks():
            if path not in links:
                raise ValueError(f"copyparams: {type(source).__name__} has no link {path}")

    def addgrads(self, link: Link) -> None:
        """Add the gradients of a link of the same structure, which may be on another device."""
        for name in self._params:
            vars(self)[name].addgrad(vars(link)[name])
        sources = dict(link._named_children())
        for name, child in self._named_children():
            child.addgrads(sources[name])

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the parameters and persistent values of the whole hierarchy."""
        attributes = vars(self)
        for name in sorted(self._params):
            param = attributes[name]
            if isinstance(serializer, Deserializer) and is_unfilled(param._array):
                serializer.restore_on_failure(param)
                param.array = writable(param._array)
            stored = serializer(name, param.array)
            if param.array is None and stored is not None:
                if isinstance(serializer, Deserializer):
                    for twin in list(param._twins.values()) if param._twins else [param]:
                        serializer.restore_on_failure(twin)
                        twin._node = copy.copy(twin.node)  # the shapeless one may have to return
                param.initialize(stored.shape)
                fill(param.array, stored)
        for name in sorted(self._persistent):
            held = attributes[name]
            stored = serializer(name, held)
            attributes[name] = (
                self.device.send(stored) if held is None and is_array(stored) else stored
            )
        for name, child in self._named_children():
            child.serialize(serializer[name])

    def state_dict(self) -> dict[str, Any]:
        """Its parameters' arrays and its persistent values, uncopied, by the keys of a file."""
        return link_state.collect(self)

    def load_state_dict(
        self, state: Mapping[str, Any], keys: link_state.Keys = None, *, strict: bool = True
    ) -> link_state.LoadReport:
        """Take the values in ``state``, wholly or not at all. Floats keep their dtype here.

        Args:
            state: Arrays by key. Each is read once, so this may be an open file.
            keys: Maps a key of ``state`` to one of :meth:`state_dict`; or to that and a function to
                pass the array through; or to ``None``, to leave it out. It is a function, or a
                dictionary of the exceptions.
            strict: Raise ``KeyError`` if a key is missing or unexpected. A tied parameter needs
                only one of its keys.
        """
        return link_state.load(self, state, keys, strict)

    @property
    def local_link_hooks(self) -> dict[str, LinkHook]:
        """The hooks attached to this link alone, by name."""
        if self._local_link_hooks is None:
            self._local_link_hooks = {}
        return self._local_link_hooks

    def add_hook(self, hook: LinkHook, name: str | None = None) -> Self:
        """Attach a hook to this link alone."""
        if not isinstance(hook, LinkHook):
            raise TypeError(f"add_hook: expected a LinkHook, got {type(hook).__name__}")
        hooks.attach(self.local_link_hooks, hook, name, self)
        return self

    def delete_hook(self, name: str) -> None:
        """Detach the hook of that name."""
        hooks.detach(self.local_link_hooks, name, self)


@functools.lru_cache(1024)
def _inherits_call(bases: tuple[type, ...]) -> bool:
    return any("__call__" in vars(base) for base in bases[bases.index(Link) + 1 :])


def _is_length(value: Any) -> bool:
    return isinstance(value, (int, numpy.integer))
