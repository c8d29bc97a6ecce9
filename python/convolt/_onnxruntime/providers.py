"""Execution providers, as names for devices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from convolt._errors import InvalidArgument, Unsupported
from convolt._records import devices

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]

# In order of preference. The first name for each kind of device is the one that we report.
_KINDS = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "MUSAExecutionProvider": "musa",
    "CPUExecutionProvider": "cpu",
}
_REFUSED_OPTIONS = ("trt_int8_enable", "trt_bf16_enable")


@dataclass(frozen=True)
class Choice:
    """A device to try, with its provider's options."""

    device: str
    options: dict[str, str] = field(default_factory=dict)

    def is_on(self, option: str) -> bool:
        return self.options.get(option, "0").lower() in ("1", "true")

    def precision(self, otherwise: str) -> str:
        for option in filter(self.is_on, _REFUSED_OPTIONS):
            raise Unsupported(
                f"{option} is not supported: use trt_fp16_enable, or a quantised model"
            )
        return "fp16" if self.is_on("trt_fp16_enable") else otherwise

    def stream(self) -> int | None:
        return int(self.options.get("user_compute_stream", 0)) or None

    def without_stream(self) -> "Choice":
        """For another process, where the stream's handle means nothing."""
        options = {
            key: text for key, text in self.options.items() if "user_compute_stream" not in key
        }
        return Choice(self.device, options)


def choices_for(providers: Sequence[Provider], options: ProviderOptions | None) -> list[Choice]:
    """Those of the providers that stand for a device, in their order."""
    choices = []
    for index, provider in enumerate([providers] if isinstance(providers, str) else providers):
        name, given = (provider, {}) if isinstance(provider, str) else provider
        if options and index < len(options):
            given = options[index]
        if (kind := _KINDS.get(name)) == "cpu":
            choices.append(Choice(kind))
        elif kind:
            texts = {key: str(value) for key, value in given.items() if value is not None}
            choices.append(Choice(f"{kind}:{texts.get('device_id', 0)}", texts))
    if not choices:
        raise InvalidArgument(f"none of the providers {providers!r} is one of {', '.join(_KINDS)}")
    return choices


def provider_for(device: str) -> str:
    kind = device.partition(":")[0]
    return next((name for name in _KINDS if _KINDS[name] == kind), "CPUExecutionProvider")


def get_all_providers() -> list[str]:
    """The providers that Convolt knows, whether or not they work on this machine."""
    return list(_KINDS)


def get_available_providers() -> list[str]:
    """The providers that work on this machine, the fastest first."""
    usable = {provider_for(device.name) for device in devices() if device.usable}
    return [name for name in _KINDS if name in usable]


def get_device() -> str:
    """Returns "GPU" if one works, and otherwise "CPU"."""
    return "GPU" if len(get_available_providers()) > 1 else "CPU"
