"""Weights whose largest singular value is 1."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy

from kusari import functions
from kusari.autograd.precision import computing
from kusari.autograd.variable import Variable, as_variable
from kusari.functions._replay import remember
from kusari.functions._state import store
from kusari.kernels.compose import cast, swap_last
from kusari.kernels.dispatch import kernels_of
from kusari.link_hooks.weight_hook import WeightHook
from kusari.links import Deconvolution2D, DeconvolutionND
from kusari.protocols.link import Link
from kusari.protocols.parameter import Parameter
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.runtime.configuration import config
from kusari.runtime.dtypes import accumulator_dtype
from kusari.runtime.shapes import as_int
from kusari.runtime.types import Array


def _fill_with_noise(u: Array) -> None:
    u[...] = numpy.random.normal(size=u.shape)


class SpectralNormalization(WeightHook):
    """Has a link use ``W / sigma``, where ``sigma`` is the largest singular value of ``W``.

    ``W`` is read as a matrix with a row for each output unit or channel. Each call estimates
    ``sigma = u @ W @ v`` by power iteration from the vector ``u``. That is a persistent value of
    the link, which moves on in training only, and not while ``forget`` recomputes. The parameter
    itself keeps its values. ``link.add_hook`` attaches the hook, and ``link.delete_hook`` removes
    all that it added.

    Args:
        n_power_iteration: The number of steps in each call.
        eps: Added to the norms in the iteration.
        use_gamma: Also multiply by a new parameter ``gamma`` of the link, which starts at
            ``sigma``. Attach the hook before setting the optimizer up.
        factor: Also multiply by this number.
        weight_name: The link's attribute that holds ``W``.
        name: The hook's name, which must differ among the hooks of a link.

    Attributes:
        vector_name: The link's attribute that holds ``u``, such as ``'W_u'``. On a lazy link it
            appears, as ``gamma`` does, at the first call or load.
        axis: The axis of ``W`` that gives the rows.
        v: The latest estimate of the right singular vector.
    """

    name = "SpectralNormalization"
    axis = 0
    v: Array = None

    def __init__(
        self,
        n_power_iteration: int = 1,
        eps: float = 1e-6,
        use_gamma: bool = False,
        factor: float | None = None,
        weight_name: str = "W",
        name: str | None = None,
    ) -> None:
        super().__init__(weight_name, name)
        if as_int("SpectralNormalization", "n_power_iteration", n_power_iteration) < 1:
            raise ValueError(
                f"SpectralNormalization: expected at least one iteration, got {n_power_iteration}"
            )
        self.n_power_iteration, self.eps = n_power_iteration, eps
        self.use_gamma, self.factor = use_gamma, factor
        self.vector_name = f"{weight_name}_u"

    _initializer = staticmethod(_fill_with_noise)

    @property
    def _added_names(self) -> list[str]:
        return [self.vector_name, "gamma"] if self.use_gamma else [self.vector_name]

    def added(self, link: Link, /) -> None:
        super().added(link)
        for name in self._added_names:
            if hasattr(link, name):
                raise ValueError(f"SpectralNormalization: {type(link).__name__} already has {name}")
        self.axis = int(isinstance(link, (Deconvolution2D, DeconvolutionND)))
        if getattr(link, self.weight_name).array is None:
            self._watch(link)
        else:
            self._add_state(link)

    def _watch(self, link: Link) -> None:
        vars(link)["serialize"] = functools.partial(_serialize_lazy, link)

    def deleted(self, link: Link, /) -> None:
        if hasattr(link, self.vector_name):
            for name in self._added_names:
                delattr(link, name)
        _stop_watching(link)

    def _add_state(self, link: Link) -> None:
        W = getattr(link, self.weight_name)
        if not W.size or W.ndim <= self.axis:
            raise ValueError(f"SpectralNormalization: expected a weight with rows, got {W.shape}")
        self._initializer(u := numpy.empty(W.shape[self.axis], W.dtype))
        link.add_persistent(self.vector_name, W.device.send(u))
        if self.use_gamma:
            matrix = W.device.to_host(self.reshape_W(W.array).array).astype(numpy.float64)
            gamma = Parameter(numpy.array(numpy.linalg.norm(matrix, 2), W.dtype))
            if W.update_rule is not None and W.update_rule.state is None:
                gamma.update_rule = copy.copy(W.update_rule)  # the optimizer saw a lazy link
            with link.init_scope():
                link.gamma = gamma
        _stop_watching(link)

    def reshape_W(self, W: Any) -> Variable:
        """``W`` as a matrix with a row for each position along ``axis``."""
        W = as_variable(W)
        if self.axis:
            W = W.transpose(self.axis, *(each for each in range(W.ndim) if each != self.axis))
        return W.reshape(len(W), -1)

    def _singular_vectors(self, link: Link, matrix: Variable) -> tuple[Array, Array]:
        """``u`` and ``v`` as rows."""
        k, W, held = kernels_of(matrix.device), matrix.array, getattr(link, self.vector_name)
        u = k.astype(k.reshape(held, (1, held.size)), W.dtype)
        if config.in_recomputing and self.v is not None:
            return u, cast(k, k.reshape(self.v, (1, self.v.size)), W.dtype)
        for _ in range(self.n_power_iteration):
            v = functions.normalize(k.matmul(u, W), self.eps).array
            u = functions.normalize(k.matmul(v, swap_last(k, W)), self.eps).array
        self.v = k.reshape(v, (v.size,))
        if config.train and not config.in_recomputing:
            store(matrix.device, held, u)
        return u, v

    @computing("wide")
    def normalize_weight(self, link: Link) -> Variable:
        if not hasattr(link, self.vector_name):
            self._add_state(link)
        W = getattr(link, self.weight_name)
        wide = functions.cast(W, accumulator_dtype(W.dtype))
        matrix = self.reshape_W(wide)
        u, v = remember(lambda: self._singular_vectors(link, matrix))
        sigma = functions.sum(functions.linear(v, matrix) * u)
        gain = functions.cast(vars(link)["gamma"], wide.dtype) if self.use_gamma else 1.0
        if self.factor is not None:
            gain = gain * float(self.factor)
        return functions.cast(wide * (gain / sigma), W.dtype)


def _waiting_hooks(link: Link) -> list[SpectralNormalization]:
    return [
        hook
        for hook in link.local_link_hooks.values()
        if isinstance(hook, SpectralNormalization) and not hasattr(link, hook.vector_name)
    ]


def _stop_watching(link: Link) -> None:
    if not _waiting_hooks(link):
        vars(link).pop("serialize", None)


def _serialize_lazy(link: Link, serializer: AbstractSerializer) -> None:
    """The ``serialize`` of a lazy link: a file that brings ``W`` brings ``u`` and ``gamma``."""
    if isinstance(serializer, Deserializer):
        serializer.restore_on_failure(link)  # its attributes, so the sets of names must be new ones
        link._params, link._persistent = set(link._params), set(link._persistent)
    type(link).serialize(link, serializer)
    for hook in _waiting_hooks(link):
        if getattr(link, hook.weight_name).array is not None:
            hook._add_state(link)
            serializer(hook.vector_name, getattr(link, hook.vector_name))
            if hook.use_gamma:
                serializer("gamma", vars(link)["gamma"].array)
