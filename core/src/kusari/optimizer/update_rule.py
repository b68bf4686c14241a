"""How one parameter is updated."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy

from kusari.autograd.readers import before_writing
from kusari.autograd.variable import Variable
from kusari.kernels.compose import cast
from kusari.kernels.dispatch import kernels_of
from kusari.optimizer.hook_list import HookList, UpdateHook
from kusari.optimizer.hyperparameter import Hyperparameter, OpenHyperparameter
from kusari.optimizer.loss_scale import true_gradients
from kusari.optimizer.settings import is_built_in
from kusari.protocols.initializer import NaN
from kusari.protocols.parameter import Parameter
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.runtime.configuration import get_dtype, unreplayable
from kusari.runtime.dtypes import FLOAT32, is_half
from kusari.runtime.registry import is_array

_MASTER_KEY = "fp32_param"
#: In the place of the state's device, if the state is sharded and this rank does not have it.
ELSEWHERE = "another rank"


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
        kind = Hyperparameter if is_built_in(self) else OpenHyperparameter
        self.hyperparam = kind(parent_hyperparam)
        self.t = 0
        self._hooks = HookList()
        self._state: dict[str, Any] | None = None
        self._state_device: object = None
        self._use_fp32_update = False
        self._fp32_param: Parameter | None = None

    @property
    def state(self) -> Any:
        """A dictionary that :meth:`init_state` fills at the first update; until then ``None``."""
        unreplayable("looks at an optimizer's state")
        return self._state

    def add_hook(self, hook: UpdateHook, name: str | None = None, timing: str = "auto") -> None:
        """Have ``hook(rule, param)`` called before ('pre') or after ('post') each update."""
        self._hooks.add(hook, name, timing)

    def remove_hook(self, name: str) -> None:
        """Drop the hook of that name."""
        self._hooks.remove(name)

    def use_fp32_update(self, flag: bool = True) -> None:
        """Update a float32 master copy of a 16-bit parameter, so that small steps add up."""
        self._use_fp32_update = flag
        if not flag:
            self._fp32_param = None

    def update(self, param: Variable) -> None:
        """Take one step, with hooks."""
        if not self.enabled or (isinstance(param, Parameter) and not param._requires_grad):
            return
        before_writing([param])
        self.t += 1
        with param.device.create_context(), true_gradients([param]):
            target = self._master_of(param) if self._use_fp32_update else param
            self._prepare(target)
            for hook in self._hooks.at("pre"):
                hook(self, target)
            if (adapter := target._device.adapter) is None:
                self.update_core(target)
            else:
                adapter.update(self, target)
            for hook in self._hooks.at("post"):
                hook(self, target)
            if target is not param and param._array is not None:
                param.copydata(target)

    def _is_portable(self, method: str) -> bool:
        """Whether that method only calls kernels, and so runs on the arrays of any device."""
        return False

    def _master_of(self, param: Variable) -> Variable:
        """The float32 stand-in of a 16-bit parameter, with its gradient; any other as it is."""
        if param._array is None:
            dtype = getattr(getattr(param, "initializer", None), "dtype", None)
            halved = dtype is not None and is_half(get_dtype(dtype))
            return Parameter(NaN(FLOAT32)) if halved else param
        if not is_half(param.dtype):
            return param
        k, master = kernels_of(param.device), self._fp32_param
        rounded = k.astype(param._array, FLOAT32)
        if master is None or master.shape != param.shape:
            master = self._fp32_param = Parameter(rounded, name=param.name)
            master.to_device(param.device)
        else:
            # Where the parameter no longer rounds from the master, it was loaded or written to.
            exact = master.to_device(param.device).array
            master.array = k.where(
                k.equal(k.astype(exact, param.dtype), param._array), exact, rounded
            )
        master.grad = None if param.grad is None else cast(k, param.grad, FLOAT32)
        return master

    def _prepare(self, param: Variable) -> None:
        """Have the state exist, on the parameter's device."""
        if param._array is None:
            return
        if self._state is None:
            if isinstance(self._state_device, str):
                raise RuntimeError(
                    f"update: the optimizer state of {param.name or 'this parameter'} is on "
                    f"{ELSEWHERE} (shard_state=True). Step through that optimizer, copy the model "
                    "after its gather_state(), or set up a new optimizer"
                )
            self._state = self._fresh_state(param)
        if self._state_device is not param._device:
            for name, value in self._state.items():
                self._state[name] = param._device.send(value) if is_array(value) else value
            self._conform_state(param)
            self._state_device = param._device

    def _fresh_state(self, param: Variable) -> dict[str, Any]:
        self._state = {}
        try:
            if (adapter := param._device.adapter) is None:
                self.init_state(param)
            else:
                adapter.init_state(self, param)
            return self._state
        finally:
            self._state = None

    def _conform_state(self, param: Variable) -> None:
        """Adapt state that has just been made, loaded or moved."""

    def _check_state(self, param: Variable, path: str | None) -> None:
        """Raise if the state cannot belong to ``param``."""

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
        """Save or load the step count, the state and any master copy, not the hyperparameters."""
        if isinstance(serializer, Deserializer):
            self._load(serializer)
            return
        serializer("t", self.t)
        for name, value in (self._state or {}).items():
            serializer(name, value)
        if self._fp32_param is not None:
            serializer(_MASTER_KEY, self._fp32_param.array)

    def _load(self, serializer: Deserializer) -> None:
        serializer.restore_on_failure(self)
        self.t = serializer("t", self.t)
        self._state, self._state_device = self._loaded_state(serializer), None
        if self._use_fp32_update:
            self._fp32_param = None
            with contextlib.suppress(KeyError):  # Chainer does not save it
                stored = serializer(_MASTER_KEY, None)
                self._fp32_param = None if stored is None else Parameter(stored)

    def _loaded_state(self, serializer: Deserializer) -> dict[str, Any] | None:
        held = self._state
        if held is None:
            names = self._fresh_state(Variable(numpy.zeros(1, FLOAT32)))
        try:
            if held is not None:
                return {name: serializer(name, value) for name, value in held.items()}
            state = {name: serializer(name, None) for name in names}
        except KeyError:
            if self.enabled and self.t:
                raise
            return None  # it never stepped, so it saved no state
        return None if any(value is None for value in state.values()) else state
