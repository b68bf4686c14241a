"""The trials of cuDNN's attention, and of its convolutions in bfloat16."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.extend import Array, KernelTable, Window, decline, is_bfloat16, is_half
from kusari_cuda import trials
from kusari_cuda.fused.launcher import Launcher

Kernel = Callable[..., Any]
_WINDOW = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))


def _agrees(gpu: Launcher, actual: Any, expected: Array) -> bool:
    """A kernel that declines the sample has shown no fault."""
    return not hasattr(actual, "dtype") or trials.agree(gpu.to_host(actual), expected, actual.dtype)


def _convolution(gpu: Launcher, kernel: Kernel, name: str, dtype: Any) -> bool:
    x, W, gy = trials.samples((2, 8, 6, 7), (16, 8, 3, 3), (2, 16, 6, 7))
    calls: dict[str, tuple[Any, Any]] = {
        "convolution": ((x, W), (None, _WINDOW, 1)),
        "convolution_grad_input": ((gy, W), (x.shape, _WINDOW, 1)),
        "convolution_grad_weight": ((x, gy), (_WINDOW, 1)),
    }
    arrays, rest = calls[name]
    actual = kernel(*(gpu.from_host(each.astype(dtype)) for each in arrays), *rest)
    return _agrees(gpu, actual, getattr(trials.reference(), name)(*arrays, *rest))


def _attention(
    gpu: Launcher, forward: Kernel, backward: Kernel, dtype: Any, grouped: bool, causal: bool
) -> bool:
    queries, keys, k = (2, 4, 64, 64), (2, 2 if grouped else 4, 64, 64), trials.reference()
    *arrays, gy = trials.samples(queries, keys, keys, queries)
    *inputs, g = (gpu.from_host(x.astype(dtype)) for x in (*arrays, gy))
    if type(result := forward(*inputs, None, causal, 0.125)) is not tuple:
        return True
    gradients = backward(*inputs, None, result[0], g, causal, 0.125, False, result[1])
    y, cache = k.grouped_attention(*arrays, None, causal, 0.125)
    expected = k.grouped_attention_grad(*arrays, None, y, gy, causal, 0.125, False, cache)
    pairs = zip(gradients[:3], expected, strict=False) if type(gradients) is tuple else ()
    return all(_agrees(gpu, *pair) for pair in ((result[0], y), *pairs))


def put_on_trial(table: KernelTable, gpu: Launcher) -> None:
    """Have the table's kernels decline the kinds of call for which they fail."""
    kernels = dict(table.kernels)

    def convolving(name: str) -> Kernel:
        def kernel(x: Array, *rest: Any) -> Any:
            key, what = (kernels[name], name, x.dtype), "cuDNN's convolution in bfloat16"
            if is_bfloat16(x.dtype) and not gpu.trials.allow(what, key, _convolution, gpu, *key):
                return decline("it failed its trial")
            return kernels[name](x, *rest)

        return kernel

    def attention(query: Array, key: Array, value: Array, bias: Array, *rest: Any) -> Any:
        kind = query.dtype, query.shape[1] != key.shape[1], rest[0]
        args = kernels["attention"], kernels["attention_grad"], *kind
        suited = is_half(query.dtype) and bias is None
        if suited and not gpu.trials.allow("cuDNN's attention", args, _attention, gpu, *args):
            return decline("it failed its trial")  # and the gradient finds no statistics
        return kernels["attention"](query, key, value, bias, *rest)

    table["attention"] = table["grouped_attention"] = attention
    for name in ("convolution", "convolution_grad_input", "convolution_grad_weight"):
        table[name] = convolving(name)
