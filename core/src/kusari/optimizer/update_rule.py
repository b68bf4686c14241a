"""How one parameter is updated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy

from kusari.autograd.parameter import Parameter
from kusari.autograd.variable import Variable
from kusari.configuration import using_config
from kusari.devices.dispatch import kernels_of
from kusari.devices.registry import is_array
from kusari.initializer import NaN
from kusari.kernels import Kernels
from kusari.kernels.compose import FLOAT16, FLOAT32, accumulator_dtype, cast
from kusari.optimizer.hook_list import HookList, UpdateHook
from kusari.optimizer.hyperparameter import Hyperparameter
from kusari.optimizer.loss_scale import true_gradients
from kusari.serializer import AbstractSerializer, Deserializer
from kusari.types import Array


class UpdateRule:
    """The update of one parameter, with its state, hooks and own hyperparameters.

    A subclass implements :meth:`update_core` (or :meth:`update_core_cpu` and
    :meth:`update_core_gpu`), and :meth:`init_state` if it has state.

    Attributes:
        enabled: Whether :meth:`update` does anything.
        hyperparam: Inherits from ``parent_hyperparam``; what is set here applies to this rule only.
        t: The number of updates so far.
    """

    is_elementwise = False

    def __init__(self, parent_hyperparam: Hyperparameter | None = None) -> None:
        self.enabled = True
        self.hyperparam = Hyperparameter(parent_hyperparam)
        self.t = 0
        self._hooks = HookList()
        self._state: dict[str, Any] | None = None
        self._state_device: object = None
        self._use_fp32_update = False
        self._fp32_param: Parameter | None = None

    @property
    def state(self) -> Any:
        """A dictionary that :meth:`init_state` fills at the first update; until then ``None``."""
        return self._state

    def add_hook(self, hook: UpdateHook, name: str | None = None, timing: str = "auto") -> None:
        """Have ``hook(rule, param)`` called before ('pre') or after ('post') each update."""
        self._hooks.add(hook, name, timing)

    def remove_hook(self, name: str) -> None:
        """Drop the hook of that name."""
        self._hooks.remove(name)

    def use_fp32_update(self, flag: bool = True) -> None:
        """Update a float32 master copy of a float16 parameter, so that small steps add up."""
        self._use_fp32_update = flag

    def update(self, param: Variable) -> None:
        """Take one step, with hooks."""
        if not self.enabled:
            return
        self.t += 1
        with param.device.create_context(), true_gradients([param]):
            target = self._master_of(param) if self._use_fp32_update else param
            self._prepare(target)
            for hook in self._hooks.at("pre"):
                hook(self, target)
            self.update_core(target)
            for hook in self._hooks.at("post"):
                hook(self, target)
            if target is not param and param.array is not None:
                param.copydata(target)

    def _master_of(self, param: Variable) -> Variable:
        if param.array is None:
            dtype = getattr(getattr(param, "initializer", None), "dtype", None)
            return Parameter(NaN(FLOAT32)) if dtype is not None and dtype == FLOAT16 else param
        if param.dtype != FLOAT16:
            return param
        k, master = kernels_of(param.device), self._fp32_param
        rounded = k.astype(param.array, FLOAT32)
        if master is None or master.shape != param.shape:
            master = self._fp32_param = Parameter(rounded, name=param.name)
        else:
            # Where the parameter no longer rounds from the master, it was loaded or written to.
            exact = master.to_device(param.device).array
            master.array = k.where(k.equal(k.astype(exact, FLOAT16), param.array), exact, rounded)
        master.grad = None if param.grad is None else cast(k, param.grad, FLOAT32)
        return master

    def _prepare(self, param: Variable) -> None:
        """Have the state exist, on the parameter's device."""
        if param._array is None:
            return
        if self._state is None:
            self._state = {}
            self.init_state(param)
        if self._state_device is not param._device:
            for name, value in self._state.items():
                self._state[name] = param._device.send(value) if is_array(value) else value
            self._state_device = param._device

    def init_state(self, param: Variable) -> None:
        """Fill :attr:`state` for a parameter that has an array."""

    def update_core(self, param: Variable) -> None:
        """Change ``param.array`` in place. By default, the device's kind picks the method."""
        if param.device.kind == "gpu":
            self.update_core_gpu(param)
        else:
            self.update_core_cpu(param)

    def update_core_cpu(self, param: Variable) -> None:
        """:meth:`update_core` for devices of kind 'cpu'."""
        raise NotImplementedError(f"{type(self).__name__} has no update_core_cpu")

    def update_core_gpu(self, param: Variable) -> None:
        """:meth:`update_core` for devices of kind 'gpu'."""
        raise NotImplementedError(f"{type(self).__name__} has no update_core_gpu")

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the step count and the state, but not the hyperparameters."""
        self.t = serializer("t", self.t)
        if self._state is not None:
            for name, value in self._state.items():
                self._state[name] = serializer(name, value)
        elif isinstance(serializer, Deserializer):
            self._state = self._load_state(serializer)
        self._state_device = None

    def _state_names(self) -> list[str]:
        self._state = {}
        try:
            with using_config("enable_backprop", False):
                self.init_state(Variable(numpy.zeros(1, FLOAT32)))
            return list(self._state)
        finally:
            self._state = None

    def _load_state(self, serializer: Deserializer) -> dict[str, Any] | None:
        state = {}
        for name in self._state_names():
            try:
                state[name] = serializer(name, None)
            except KeyError:
                if self.enabled and self.t:
                    raise
                return None  # it never stepped, so it saved no state
            if state[name] is None:
                return None
        return state


class KernelRule(UpdateRule):
    """A rule written once against kernels, which can step many parameters in one call.

    A subclass names its state and implements :meth:`step`. State starts as zeros, and is float32
    for a float16 parameter.
    """

    is_elementwise = True
    #: The hyperparameters' defaults, for a rule that is built without an optimizer.
    defaults: ClassVar[dict[str, Any]] = {}
    state_names: Sequence[str] = ()
    _batchable = False

    def __init_subclass__(cls) -> None:
        """Rules step together unless a subclass has taken over part of the update."""
        methods = ("update", "update_core", "update_core_cpu", "update_core_gpu", "init_state")
        cls._batchable = all(getattr(cls, name) is getattr(KernelRule, name) for name in methods)

    def __init__(self, parent_hyperparam: Hyperparameter | None = None, **overrides: Any) -> None:
        if parent_hyperparam is None:
            parent_hyperparam = Hyperparameter()
            vars(parent_hyperparam).update(self.defaults)
        super().__init__(parent_hyperparam)
        vars(self.hyperparam).update((n, v) for n, v in overrides.items() if v is not None)

    def step(
        self, k: Kernels, params: list[Array], grads: list[Array], *state: list[Array]
    ) -> None:
        """Update ``params`` in place by this rule's ``hyperparam`` and ``t``.

        ``state`` has a list for each of ``state_names``, in the order of ``params``.
        """
        raise NotImplementedError

    def init_state(self, param: Variable) -> None:
        k = kernels_of(param.device)
        for name in self.state_names:
            self.state[name] = k.full(param.shape, 0, accumulator_dtype(param.dtype))

    def _prepare(self, param: Variable) -> None:
        settled = self._state_device is param._device
        super()._prepare(param)
        if not settled and param._array is not None:
            self._conform_state(param)

    def _conform_state(self, param: Variable) -> None:
        """Loaded state may be float16, or belong to another model."""
        k = kernels_of(param.device)
        for name in self.state_names:
            value = self.state.get(name)
            if value is not None and value.shape != param.shape:
                self._state_device = None
                raise ValueError(
                    f"{type(self).__name__}: expected the state {name!r} of {param.name} to have "
                    f"the shape {param.shape}, got {value.shape}"
                )
            if value is not None:
                self.state[name] = cast(k, value, accumulator_dtype(param.dtype))

    def update_core_cpu(self, param: Variable) -> None:
        if param._array is None or param._grad is None:
            return
        k, array, grad = kernels_of(param.device), param._array, param.grad
        wide = cast(k, array, grad.dtype)  # differs under loss scaling
        self.step(k, [wide], [grad], *([self.state[name]] for name in self.state_names))
        if wide is not array:
            k.assign(array, k.astype(wide, array.dtype))

    update_core_gpu = update_core_cpu

    def _batch_key(self, param: Variable) -> tuple[Any, ...] | None:
        """Equal for rules that can share a call of :meth:`step`; ``None`` for a customised one."""
        hyperparam = vars(self.hyperparam)
        if (
            not (self._batchable and self.enabled)
            or len(hyperparam) > 1
            or len(vars(self)) > _PLAIN_RULE_SIZE
            or self._hooks
            or self._use_fp32_update
            or param._grad is None
            or param._grad_dtype is not None
        ):
            return None
        return type(self), hyperparam["_parent"], self.t, param._device, param._array.dtype

    def _step_together(self, params: Sequence[Parameter]) -> None:
        """Update parameters whose rules, this one among them, have equal keys."""
        states = []
        for param in params:
            rule = param.update_rule
            if rule._state_device is not param._device:
                rule._prepare(param)
            states.append(rule._state)
        for param in params:
            param.update_rule.t += 1
        self.step(
            kernels_of(params[0]._device),
            [param._array for param in params],
            [param.grad for param in params],
            *([state[name] for state in states] for name in self.state_names),
        )


#: A rule with more attributes than this has had something patched onto it.
_PLAIN_RULE_SIZE = len(vars(KernelRule()))
