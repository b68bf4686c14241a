"""The only place in the core that names a backend: install hints and Chainer's shorthands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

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
    """For each of the plugins above that exists yet, the command to run in a checkout."""
    return {
        plugin: 'pip install "./core' + (f'[{extra}]"' if extra else '"')
        for plugin, extra in PLUGINS.values()
        if plugin != "chainerx"
    }


def install_hint(prefix: str) -> str:
    """Say how to get the plugin behind one of the prefixes above."""
    plugin = PLUGINS[prefix][0]
    if command := install_commands().get(plugin):
        hint = f"the {plugin} plugin is not installed; in a Kusari checkout, run: {command}"
    else:
        hint = f"the {plugin} plugin is not installed, and this release of Kusari has none"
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
        """Move to the ChainerX device on the same hardware."""
        prefix, _, index = self.device.name.partition(":")
        if prefix in ("native", "cuda"):
            return self
        return self.to_device(f"cuda:{index}" if prefix == GPU_PREFIX else "native:0")

    def from_chx(self) -> Self:
        """Leave ChainerX for NumPy or CuPy on the same hardware. Elsewhere nothing changes."""
        prefix, _, index = self.device.name.partition(":")
        targets = {"native": HOST_PREFIX, "cuda": f"{GPU_PREFIX}:{index}"}
        return self.to_device(targets[prefix]) if prefix in targets else self


class VariableShorthands(Shorthands):
    """The per-backend attribute that Chainer's Variables have."""

    @property
    def chx_array(self) -> Any:
        """On a ChainerX device, a view of ``array`` that shares the graph and the gradient."""
        return self.device.tracking_array(self)


class RuleShorthands:
    """The per-backend method that Chainer's update rules have."""

    def update_core_chainerx(self, param: Any) -> None:
        """``update_core``, which serves every backend. Kusari itself never calls this."""
        self.update_core(param)  # type: ignore[attr-defined]


#: The shorthands that older links override to move state of their own, and those they may not.
OVERRIDABLE_SHORTHANDS = ("to_cpu", "to_gpu", "to_intel64")
FINAL_SHORTHANDS = ("to_chx", "from_chx")


def shorthand_for(device: Device) -> str | None:
    """The one of ``OVERRIDABLE_SHORTHANDS`` that leads to ``device``."""
    named = {HOST_PREFIX: "to_cpu", "@intel64": "to_intel64"}
    return "to_gpu" if device.kind == "gpu" else named.get(str(device))
