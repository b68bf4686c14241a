"""The only place in the core that names a backend: install hints and Chainer's shorthands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy

if TYPE_CHECKING:
    from kusari.devices.device import Device

#: For each spec prefix: the entry point that provides it, and the extra that installs that.
PLUGINS = {
    "@numpy": ("native", None),
    "@intel64": ("ideep", "ideep"),
    "@cupy": ("cuda", "cuda"),
    "native": ("chainerx", "chainerx"),
    "cuda": ("chainerx", "chainerx"),
}
HOST_PREFIX = "@numpy"
GPU_PREFIX = "@cupy"


def install_commands() -> dict[str, str]:
    """For each of the plugins above, the command to run in a checkout."""
    return {
        plugin: 'pip install "./core' + (f'[{extra}]"' if extra else '"')
        for plugin, extra in PLUGINS.values()
    }


def install_hint(prefix: str) -> str:
    """Say how to get the plugin behind one of the prefixes above."""
    plugin = PLUGINS[prefix][0]
    command = install_commands()[plugin]
    hint = f"the {plugin} plugin is not installed; in a Kusari checkout, run: {command}"
    if prefix == "native":
        hint += f" ('native:N' is ChainerX on the CPU; the native plugin is {HOST_PREFIX!r})"
    return hint


#: Chainer's keys of a test configuration that choose a device, and their defaults.
TEST_DEVICE_KEYS = {
    "use_cuda": False,
    "cuda_device": None,
    "use_chainerx": False,
    "chainerx_device": None,
}
#: Its keys that are config flags. They are legal even where no plugin declares them.
TEST_FLAGS = {
    "use_ideep": "never",
    "use_cudnn": "never",
    "cudnn_deterministic": False,
    "cudnn_fast_batch_normalization": False,
    "autotune": False,
}
#: For each pytest mark, the device without which its tests cannot run.
TEST_MARKS = {"gpu": "@cupy:0", "cudnn": "@cupy:0", "ideep": "@intel64", "chainerx": "native:0"}


def as_chainer_reads(params: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a test configuration. As in Chainer, ``use_ideep=True`` or a list turns it on."""
    switched_on = params.get("use_ideep") is True or isinstance(params.get("use_ideep"), list)
    return {**params, "use_ideep": "always"} if switched_on else dict(params)


def wants_overlay(params: Mapping[str, Any]) -> bool:
    """Whether a test configuration asks for kernels that reach the host device as an overlay."""
    return bool(params.get("use_ideep", "never") != "never")


def spec_under_test(params: Mapping[str, Any]) -> Any:
    """The device spec that a test configuration stands for."""
    for flag in ("use_ideep", "use_cudnn"):
        if params.get(flag, "never") not in ("always", "auto", "never"):
            raise ValueError(f"{flag}: expected 'always', 'auto' or 'never', got {params[flag]!r}")
    choosers = [key for key in ("use_cuda", "use_chainerx") if params.get(key)]
    choosers += ["device"] * ("device" in params)
    if len(choosers) > 1:
        raise ValueError(f"expected one choice of device, got {' and '.join(choosers)}")
    if params.get("use_chainerx"):
        if not isinstance(spec := params.get("chainerx_device"), str):
            raise ValueError(f"chainerx_device: expected a name such as 'native:0', got {spec!r}")
        return spec
    if params.get("use_cuda"):
        return f"{GPU_PREFIX}:{params.get('cuda_device') or 0}"
    return params.get("device", "@intel64" if wants_overlay(params) else HOST_PREFIX)


def device_keys(name: str) -> dict[str, Any]:
    """The values of ``TEST_DEVICE_KEYS`` that describe the device of that name."""
    prefix, _, index = name.partition(":")
    if prefix == GPU_PREFIX:
        return TEST_DEVICE_KEYS | {"use_cuda": True, "cuda_device": int(index or 0)}
    if prefix in ("native", "cuda"):
        return TEST_DEVICE_KEYS | {"use_chainerx": True, "chainerx_device": name}
    return dict(TEST_DEVICE_KEYS)


def needs_of_test(name: str, params: Mapping[str, Any]) -> tuple[list[str], int]:
    """The marks for a configuration on the device of that name, and how many GPUs it takes."""
    prefix, _, index = name.partition(":")
    gpus = int(index or 0) + 1 if prefix in (GPU_PREFIX, "cuda") else 0
    needs = {
        "gpu": gpus > 0,
        "cudnn": prefix == GPU_PREFIX and params.get("use_cudnn", "never") != "never",
        "ideep": prefix == "@intel64" or wants_overlay(params),
        "chainerx": prefix in ("native", "cuda"),
    }
    return [mark for mark, needed in needs.items() if needed], gpus


def chainerx_device_over(device: Device) -> Device:
    """The ChainerX device on the memory of ``device``, or where there is none, on the host."""
    from kusari.devices.registry import get_device, usable_devices  # it imports this module

    if device.fallback_device is not None:
        return device
    host = get_device("native:0")  # raises if the plugin is missing
    if device.memory is host.fallback_device:
        return host
    return next((each for each in usable_devices() if each.fallback_device is device.memory), host)


class _ChainerxDevices(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return getattr(instance, "fallback_device", None) is not None


class ChainerxDevice(metaclass=_ChainerxDevices):
    """``'native:N'`` and ``'cuda:N'``, from a spec or a device.

    Calling it returns the registry's device. ``isinstance`` works without the plugin.
    """

    def __new__(cls, device: Any) -> Any:
        from kusari.devices.registry import get_device

        found = get_device(device)
        if not isinstance(found, cls):
            raise ValueError(f"ChainerxDevice: expected a device of ChainerX, got {found}")
        return found

    @classmethod
    def from_array(cls, array: Any) -> Device | None:
        """The device of a ChainerX array; for anything else ``None``."""
        from kusari.devices.registry import device_of, is_array

        device = device_of(array) if is_array(array) else None
        return device if isinstance(device, cls) else None

    @staticmethod
    def from_fallback_device(device: Device) -> Device:
        """The ChainerX device on the memory of ``device``."""
        over = chainerx_device_over(device)
        if over.fallback_device is not device.memory:
            raise RuntimeError(f"from_fallback_device: no device of ChainerX stands on {device}")
        return over


def _send_each(arrays: Any, target: Callable[[Device], Device]) -> Any:
    from kusari.devices.registry import device_of, host_device

    sent: dict[int, Any] = {}

    def send(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(send, value))
        if value is not None and id(value) not in sent:
            source = host_device() if isinstance(value, numpy.generic) else device_of(value)
            sent[id(value)] = target(source).send_array(value)
        return sent.get(id(value))

    return send(arrays)


def to_chx(array: Any) -> Any:
    """An array, ``None``, or lists and tuples of those, as ChainerX arrays on the same memory."""
    return _send_each(array, chainerx_device_over)


def from_chx(array: Any) -> Any:
    """ChainerX arrays as NumPy's or CuPy's on the same memory. Other arrays stay as they are."""
    return _send_each(array, lambda device: device.fallback_device or device)


class Shorthands:
    """Chainer's per-backend spellings of ``to_device``."""

    if TYPE_CHECKING:

        @property
        def device(self) -> Device: ...

        def to_device(self, device: Any) -> Self: ...

    def _to_by_shorthand(self, method: str, device: Any) -> Self:
        return self.to_device(device)

    def to_intel64(self) -> Self:
        """``to_device('@intel64')``"""
        return self._to_by_shorthand("to_intel64", "@intel64")

    def to_chx(self) -> Self:
        """Move to the ChainerX device on the same hardware, without a copy."""
        return self.to_device(chainerx_device_over(self.device))

    def from_chx(self) -> Self:
        """Leave ChainerX for NumPy or CuPy on the same hardware. Elsewhere nothing changes."""
        below = self.device.fallback_device
        return self if below is None else self.to_device(below)


#: What ``forward_chainerx`` returns to leave a call to ``forward``.
Fallback: Any = NotImplemented


class NodeShorthands:
    """The per-backend members that Chainer's function nodes have."""

    _device: Device

    @property
    def chainerx_device(self) -> Device | None:
        """The device of the inputs if that is one of ChainerX, else ``None``."""
        device: Device | None = getattr(self, "_device", None)
        return device if device and device.fallback_device else None

    def forward_chainerx(self, inputs: tuple[Any, ...]) -> Any:
        """Compute a tuple of outputs with ChainerX's routines, or return ``Fallback``.

        The routines differentiate themselves, so neither ``forward`` nor ``backward`` is called.
        """
        return Fallback

    def _forward_with_routines(self, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
        """The arrays that ``forward_chainerx`` makes of these Variables, unless it declines."""
        if getattr(self.forward_chainerx, "__func__", None) is NodeShorthands.forward_chainerx:
            return None
        outputs = self.forward_chainerx(tuple(x.chx_array for x in inputs))
        if outputs is Fallback:
            return None
        if not isinstance(outputs, tuple) or not all(map(ChainerxDevice.from_array, outputs)):
            raise TypeError(
                f"{type(self).__name__}: forward_chainerx must return a tuple of ChainerX arrays "
                f"or Fallback, got {outputs!r}"
            )
        return outputs


class VariableShorthands(Shorthands):
    """The per-backend attribute that Chainer's Variables have."""

    @property
    def chx_array(self) -> Any:
        """On a ChainerX device, a view of ``array`` that shares the graph and the gradient."""
        return self.device.tracking_array(self)


class RuleShorthands:
    """The per-backend method that Chainer's update rules have."""

    if TYPE_CHECKING:

        def _update_on_views(self, param: Any) -> None: ...

    def update_core_chainerx(self, param: Any) -> None:
        """The update on a ChainerX device; by default ``update_core``, on NumPy or CuPy views."""
        self._update_on_views(param)

    def _update_wrapped(self, param: Any) -> None:
        self.update_core_chainerx(param)


#: The shorthands that older links override to move state of their own, and those they may not.
OVERRIDABLE_SHORTHANDS = ("to_cpu", "to_gpu", "to_intel64")
FINAL_SHORTHANDS = ("to_chx", "from_chx")


def shorthand_for(device: Device) -> str | None:
    """The one of ``OVERRIDABLE_SHORTHANDS`` that leads to ``device``."""
    if device.fallback_device is not None:
        return None
    named = {HOST_PREFIX: "to_cpu", "@intel64": "to_intel64"}
    return "to_gpu" if device.kind == "gpu" else named.get(str(device))
