"""The three ways to ask for gradients: ``Variable.backward``, ``backward`` and ``grad``."""

from __future__ import annotations

import functools
import math
import warnings
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kusari.autograd.announcing import AnnouncingSweep, listener
from kusari.autograd.engine import Sweep, refuse_stranded
from kusari.autograd.node import VariableNode, unfold_behind
from kusari.autograd.variable import Variable, as_array, check_gradient
from kusari.autograd.watches import real
from kusari.kernels.dispatch import kernels_of
from kusari.runtime.configuration import using_config
from kusari.runtime.dtypes import float_limits, is_float, is_half
from kusari.runtime.registry import is_array
from kusari.runtime.types import Array


class MissingSeedGradient(RuntimeError, ValueError):
    """Backprop was to start from several elements, with no gradient to weigh them."""


class _NotAVariable(TypeError, RuntimeError):
    pass


#: The scaled gradients that are no parameter's, by ``id``: a weak reference, and the scale.
_scaled: dict[int, tuple[weakref.ref[Any], float]] = {}


def _remember(array: Array, holder: Variable, loss_scale: float) -> None:
    """For as long as it lives; or else its holder, if it takes no weak reference."""
    forget = functools.partial(_scaled.pop, id(array))
    _scaled[id(array)] = (
        weakref.ref(array if type(array).__weakrefoffset__ else holder, forget),
        loss_scale,
    )


def _scale_of(gy: Any) -> float | None:
    """The loss scale of a seed that is a gradient from an earlier pass, or a view of one."""
    for array in (as_array(gy), getattr(real(as_array(gy)), "base", None)) if _scaled else ():
        if array is not None and id(array) in _scaled:
            reference, scale = _scaled[id(array)]
            known = reference()
            if known is array or (isinstance(known, Variable) and _holds(known, array)):
                return scale
    return None


def _holds(x: Variable, array: Array) -> bool:
    return x._array is array or as_array(x._grad) is array


def _note_scale(x: Variable, loss_scale: float | None) -> None:
    x._loss_scale = loss_scale
    if loss_scale is not None and x._readers is None:
        _remember(x.grad, x, loss_scale)


def _check_scale(y: Variable, loss_scale: float | None) -> None:
    if loss_scale is None:
        return
    limit = float(float_limits(y.dtype).max) if is_half(y.dtype) else math.inf
    if not 0 < loss_scale <= limit:
        raise ValueError(
            f"backward: expected a positive loss_scale that {y.dtype} holds, got {loss_scale}"
        )


def _unit_gradient(y: Variable, loss_scale: float | None) -> Array:
    _check_scale(y, loss_scale)
    return kernels_of(y.device).full(y.shape, 1 if loss_scale is None else loss_scale, y.dtype)


def _seed(sweep: Sweep, where: str, y: Variable, gy: Any, loss_scale: float | None) -> None:
    """Start from ``gy``, which carries ``loss_scale``."""
    check_gradient(where, as_array(gy), y.shape, y.dtype, y.device)
    sweep.add(y.node, sweep.adopt(gy, y.device, loss_scale), y.device)


def _accumulate_into_leaves(
    seeds: Sequence[tuple[Variable, Any]],
    retain_grad: bool,
    builds_graph: bool,
    loss_scale: float | None,
) -> None:
    if (asked := loss_scale) is None:
        loss_scale = next(filter(None, (_scale_of(gy) for _, gy in seeds)), None)
    kind = Sweep if builds_graph or listener.get() is None else AnnouncingSweep
    sweep = kind(builds_graph, loss_scale)
    if builds_graph or retain_grad:
        unfold_behind(y.node for y, _ in seeds)

    def retain(node: VariableNode, gy: Any) -> Any:
        y = node._variable()
        if y is None:
            return gy
        if gy is None and not y._grad_retained:
            gy = sweep.adopt(y._grad, y.device)
        if gy is not None:
            if as_array(gy) is not as_array(y._grad):
                y._grad = sweep.copy(gy, y.device)
            y._grad_retained = True
            _note_scale(y, loss_scale)
        return gy

    with using_config("enable_backprop", builds_graph):
        for y, gy in seeds:
            _check_scale(y, loss_scale)
            if (own := _scale_of(gy)) is None and asked not in (None, 1):
                raise ValueError(
                    "backward: cannot tell whether the grad that was set carries loss_scale. For "
                    "an unscaled gradient g, call F.sum(y * g).backward(loss_scale=...)"
                )
            _seed(sweep, "backward", y, gy, own)
        starts = [y.node._creator_node for y, _ in seeds if y.node._creator_node is not None]
        sweep.run(starts, None, retain if retain_grad else None)
        for node in sweep.pending:
            if node._creator_node is not None:
                refuse_stranded(node)
            leaf = node._variable()
            if leaf is not None:
                device = leaf._device
                if leaf._grad is not None:
                    earlier = sweep.adopt(leaf._grad, device, leaf._loss_scale)
                    sweep.add(node, earlier, device)
                leaf._grad = (
                    sweep.pending[node] if node in sweep._owned else sweep.take(node, device)
                )
                leaf._loss_scale = None
                if loss_scale is not None:
                    _note_scale(leaf, loss_scale)
    for y, _ in () if retain_grad else seeds:
        if y._node is not None and y._node._creator_node is not None:
            y._grad = None


def backward_from(
    y: Variable, retain_grad: bool, enable_double_backprop: bool, loss_scale: float | None
) -> None:
    """``Variable.backward``"""
    if (
        retain_grad is not False
        and is_array(seed := as_array(retain_grad))
        and is_float(seed.dtype)
    ):
        raise TypeError(
            "backward: the first argument is retain_grad; to start from a gradient, set .grad"
        )
    if y._array is None:
        raise MissingSeedGradient("backward: the Variable has no array")
    if y._grad is None and y.size == 1 and y.ndim:
        message = f"backward from the shape {y.shape} with no grad is deprecated; use F.sum"
        warnings.warn(message, DeprecationWarning, stacklevel=3)
    any_shape = y._device.adapter is not None and y._device.adapter.starts_from_ones
    if y._grad is None and (y.size == 1 or (any_shape and y.node._creator_node is not None)):
        y._grad = _unit_gradient(y, loss_scale)
        _note_scale(y, loss_scale)
    if y.node._creator_node is None:
        return
    if y._grad is None:
        raise MissingSeedGradient(
            f"backward: expected one element, or a grad to start from, got the shape {y.shape} and "
            "no grad; set .grad first, or reduce to a scalar"
        )
    _accumulate_into_leaves([(y, y._grad)], retain_grad, enable_double_backprop, loss_scale)


def _check_lists(where: str, name: str, variables: Any, grads: Any) -> None:
    if not isinstance(variables, (tuple, list)):
        raise TypeError(f"{where}: expected a tuple or list of {name}, got {type(variables)}")
    for index, each in enumerate(variables):
        if not isinstance(each, Variable):
            got = type(each).__name__
            raise _NotAVariable(f"{where}: expected a Variable as {name}[{index}], got {got}")
    if grads is not None:
        if not isinstance(grads, (tuple, list)):
            raise TypeError(f"{where}: expected a tuple or list of grad_{name}, got {type(grads)}")
        if len(grads) != len(variables):
            raise ValueError(f"{where}: expected {len(variables)} grad_{name}, got {len(grads)}")


def backward(
    outputs: Sequence[Variable],
    grad_outputs: Sequence[Any] | None = None,
    *,
    enable_double_backprop: bool = False,
) -> None:
    """``Variable.backward`` from several Variables in one sweep.

    Args:
        outputs: Where backprop starts.
        grad_outputs: Their gradients; by default their own ``grad``.
        enable_double_backprop: Record the computation, so that the gradients have a history.
    """
    _check_lists("backward", "outputs", outputs, grad_outputs)
    seeds, seen = [], set()
    for index, y in enumerate(outputs):
        if grad_outputs is not None:
            gy = grad_outputs[index]
        else:
            gy = None if id(y) in seen else y._grad
            seen.add(id(y))
            if gy is None:
                message = f"backward: outputs[{index}] has no grad left to start from"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            elif y.node._creator_node is None:
                continue  # a leaf's grad already holds its own share
        if gy is not None:
            seeds.append((y, gy))
    _accumulate_into_leaves(seeds, False, enable_double_backprop, None)


def _nodes_between(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> set[VariableNode]:
    """The nodes on some path from an input to an output."""
    users: dict[VariableNode, list[VariableNode]] = defaultdict(list)
    stack = list({y.node for y in outputs})
    seen = set(stack)
    while stack:
        node = stack.pop()
        for source in (node._creator_node and node._creator_node.inputs) or ():
            if source._requires_grad:
                users[source].append(node)
                if source not in seen:
                    seen.add(source)
                    stack.append(source)
    stack = [x.node for x in inputs if x.requires_grad]
    between = set(stack)
    while stack:
        for user in users.pop(stack.pop(), ()):
            if user not in between:
                between.add(user)
                stack.append(user)
    return between


def grad(
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    grad_outputs: Sequence[Any] | None = None,
    grad_inputs: Sequence[Any] | None = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    enable_double_backprop: bool = False,
    loss_scale: float | None = None,
) -> list[Variable | Any]:
    """The gradient of ``outputs`` for each of ``inputs``; ``None`` where there is no path.

    Only the functions between the two run, and by default no ``grad`` attribute changes.

    Args:
        outputs: Where backprop starts.
        inputs: Leaves or intermediate Variables.
        grad_outputs: The outputs' gradients; ``None`` stands for ones.
        grad_inputs: Gradients that the inputs have from elsewhere. They are added to the results,
            and flow on to inputs further back.
        set_grad: Also store each result as its input's ``grad_var``.
        retain_grad: Store the gradient of every Variable on the way.
        enable_double_backprop: Record the computation, so that the results have a history.
        loss_scale: Start from this factor in place of ones. ``grad_outputs`` carry it already.
    """
    _check_lists("grad", "outputs", outputs, grad_outputs)
    _check_lists("grad", "inputs", inputs, grad_inputs)
    sweep, asked = Sweep(enable_double_backprop, loss_scale), {x.node: x for x in inputs}
    found: dict[VariableNode, Any] = {}
    for creator in filter(None, [node._creator_node for node in asked]):
        creator._unfold()  # one of its results may depend on another
    if enable_double_backprop or retain_grad:
        unfold_behind(y.node for y in outputs)

    def visit(node: VariableNode, gy: Any) -> Any:
        if gy is not None:
            if node in asked:
                found[node] = gy
            if retain_grad and (y := node._variable()) is not None:
                y._grad, y._grad_retained = sweep.copy(gy, y.device), True
                _note_scale(y, loss_scale)
        return gy

    with using_config("enable_backprop", enable_double_backprop):
        seeded = list(outputs)
        for y, gy in zip(outputs, grad_outputs or [None] * len(outputs), strict=True):
            if gy is None:
                _seed(sweep, "grad", y, _unit_gradient(y, loss_scale), loss_scale)
            else:
                _seed(sweep, "grad", y, gy, loss_scale and (_scale_of(gy) or loss_scale))
        for x, gx in zip(inputs, grad_inputs or (), strict=False):
            if gx is not None:
                _seed(sweep, "grad", x, gx, loss_scale)
                seeded.append(x)
        starts = [y.node._creator_node for y in seeded if y.node._creator_node is not None]
        sweep.run(starts, _nodes_between(inputs, seeded), visit)
        for node in sweep.pending:
            refuse_stranded(node)
        sweep.pending.update(found)
        results = {
            node: sweep.take(node, x.device) for node, x in asked.items() if node in sweep.pending
        }
    for node, gx in results.items():
        x = asked[node]
        results[node] = gx = gx if enable_double_backprop else Variable._wrap(gx, x.device, True)
        if loss_scale is not None and x._readers is None:
            _remember(gx._array, gx, loss_scale)
        if set_grad or retain_grad:
            x._grad, x._grad_retained = gx, True
            _note_scale(x, loss_scale)
    return [results.get(x.node) for x in inputs]
