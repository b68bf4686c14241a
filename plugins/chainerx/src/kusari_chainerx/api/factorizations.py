"""The gradients of matrix factorizations, for a matrix or a stack of them."""

from __future__ import annotations

import math
from typing import Any

from kusari.extend import Array, Kernels, Op
from kusari_chainerx.api.borrowing import borrowed
from kusari_chainerx.api.tracking import values_of
from kusari_chainerx.api.triangles import diagonal_numbers


def _decompose(name: str, *arrays: Array, **options: Any) -> Any:
    """What the underlying library's ``linalg`` makes of the values."""
    return borrowed(f"linalg.{name}")(*map(values_of, arrays), **options)


def swap(k: Kernels, x: Array) -> Array:
    """Each matrix transposed."""
    return k.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _row(k: Kernels, x: Array) -> Array:
    return k.reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def _over_gaps(k: Kernels, x: Array, values: Array) -> Array:
    """``x[i, j] / (values[j] - values[i])``, with zeros on the diagonal and wherever ``x`` is 0."""
    gaps, n = k.sub(_row(k, values), swap(k, _row(k, values))), values.shape[-1]
    idle = k.where(k.equal(gaps, 0), k.equal(x, 0), False)
    return k.div(
        x, k.where(k.where(k.equal(diagonal_numbers(k, n, n), 0), True, idle), math.inf, gaps)
    )


def _total(k: Kernels, terms: list[Array]) -> Array:
    return terms[0] if len(terms) == 1 else k.add(terms[0], _total(k, terms[1:]))


class Solve(Op):
    def run(self, k: Kernels, a: Array, b: Array) -> Array:
        self.shapes = a.shape, b.shape
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return _decompose("solve", a, b)

    def vjp(self, k: Kernels, gy: Array) -> tuple[Array, Array]:
        (a,), (y,) = self.retained_inputs(k), self.retained_outputs(k)
        gb = Solve()(swap(k, a), gy) if k.builds_graph else _decompose("solve", swap(k, a), gy)
        ga = k.neg(k.matmul(gb, swap(k, y)))
        return k.sum_to(ga, self.shapes[0]), k.sum_to(gb, self.shapes[1])


class Eigh(Op):
    """Takes symmetric matrices."""

    def run(self, k: Kernels, a: Array) -> tuple[Array, Array]:
        self.retain_outputs((0, 1))
        return k.eigh(a)

    def vjp(self, k: Kernels, gw: Array, gv: Array) -> Array:
        (w, v), terms = self.retained_outputs(k), []
        if gw is not None:
            terms.append(k.mul(v, _row(k, gw)))
        if gv is not None:
            terms.append(k.matmul(v, _over_gaps(k, k.matmul(swap(k, v), gv), w)))
        return k.matmul(_total(k, terms), swap(k, v))


class Svd(Op):
    """The thin factorization."""

    def run(self, k: Kernels, a: Array) -> Any:
        self.retain_outputs((0, 1, 2))
        return _decompose("svd", a, full_matrices=False)

    def vjp(self, k: Kernels, gu: Array, gs: Array, gvt: Array) -> Array:
        (u, s, vt), terms = self.retained_outputs(k), []

        def through(side: Array, grad: Array, other: Array) -> Array:
            """The share of one side's vectors: their turning, and their leaving their span."""
            inner = k.matmul(swap(k, side), grad)
            turn = _over_gaps(k, k.sub(inner, swap(k, inner)), k.mul(s, s))
            share = k.mul(k.matmul(side, turn), _row(k, s))
            if side.shape[-2] > side.shape[-1]:
                share = k.add(share, k.div(k.sub(grad, k.matmul(side, inner)), _row(k, s)))
            return k.matmul(share, other)

        if gs is not None:
            terms.append(k.matmul(k.mul(u, _row(k, gs)), vt))
        if gu is not None:
            terms.append(through(u, gu, vt))
        if gvt is not None:
            terms.append(swap(k, through(swap(k, vt), swap(k, gvt), swap(k, u))))
        return _total(k, terms)


class Qr(Op):
    """The reduced factorization of matrices that are not wider than tall."""

    def run(self, k: Kernels, a: Array) -> Any:
        self.retain_outputs((0, 1))
        return _decompose("qr", a)

    def vjp(self, k: Kernels, gq: Array, gr: Array) -> Array:
        q, r = self.retained_outputs(k)
        gq, gr = (k.full(y.shape, 0, y.dtype) if g is None else g for y, g in ((q, gq), (r, gr)))
        middle = k.sub(k.matmul(r, swap(k, gr)), k.matmul(swap(k, gq), q))
        lower = k.less_equal(diagonal_numbers(k, *r.shape[-2:]), 0)
        mirrored = k.where(lower, middle, swap(k, middle))
        return k.matmul(k.add(gq, k.matmul(q, mirrored)), swap(k, k.inv(r)))
