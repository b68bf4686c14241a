"""Moves reshapes out from between the calls that could be fused."""

from __future__ import annotations

from dataclasses import replace

from kusari.extend import Call, Plan, Shape, Value, passes
from kusari_cuda.fusion.operations import form_of, kind_of


def _with_leading_axes(call: Call) -> list[Value]:
    """The operands that have them, if the call treats all axes but the last as one."""
    *leading, _ = shape = form_of(call).shape
    if kind_of(call) != "pointwise":
        return call.reads if call.args[1] in ((len(leading),), tuple(range(len(leading)))) else []
    operands = [value for value in call.reads if value.ndim > 1]
    return (
        operands
        if all(value.shape and value.shape[:-1] == shape[:-1] for value in operands)
        else []
    )


def merge_leading_axes(plan: Plan) -> None:
    """Compute on (batch, length, width) as on the matrix that a layer made; then reshape."""
    aliases, calls = passes.Aliases(plan), list[Call]()
    sources: dict[Value, Value] = {}  # of the reshapes whose memory nothing writes

    def reshape(like: Call, x: Value, shape: Shape, y: Value | None = None) -> Value:
        assert like.kernels is not None
        y, x = y or x.like(shape), sources.get(x, x)
        if aliases.written.isdisjoint(aliases.bases([x, y])):
            sources[y] = x
        calls.append(passes.kernel_call(like.kernels, "reshape", (x, shape), y, like.place))
        return y

    def as_matrix(value: Value) -> Shape:
        width = (value.shape or ())[-1]
        return value.size // width, width

    for call in plan.calls:
        if call.kernels and call.name == "reshape":
            reshape(call, *call.args, call.result)  # type: ignore[call-arg]
            continue
        operands = _with_leading_axes(call) if kind_of(call) and call.result.ndim > 2 else []
        if not any(x in sources and sources[x].shape == as_matrix(x) for x in operands):
            calls.append(call)
            continue
        flat = passes.renamed(call, {x: reshape(call, x, as_matrix(x)) for x in operands})
        if kind_of(call) != "pointwise":
            flat = replace(flat, args=(flat.args[0], (int(len(call.args[1]) == 1),)))
        calls.append(flat := replace(flat, result=call.result.like(as_matrix(call.result))))
        reshape(call, flat.result, call.result.shape, call.result)
    plan.calls = calls
