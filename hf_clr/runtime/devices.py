"""What a device can do."""

from collections.abc import Mapping
from typing import Any

import psutil
import torch

# Beside such a model, there is room for a copy in half precision and for its work.
_SHARE_FOR_FLOAT32 = 1 / 3


def cpu_capabilities() -> Mapping[str, Any]:
    """Older torch does not say, and is then left to its default kernels."""
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def has_native_bf16(device: torch.device) -> bool:
    """Elsewhere bf16 is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = cpu_capabilities()  # ARM's bf16 instructions are left alone, since we have not timed them.
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def has_tf32(device: torch.device) -> bool:
    """NVIDIA's cards have it from Ampere on, as they have bf16."""
    return device.type == "cuda" and torch.version.hip is None and has_native_bf16(device)


def missing_precisions(device: torch.device) -> list[str]:
    """A run that chose one of these elsewhere goes on here without it."""
    return [name for name, has in (("bf16", has_native_bf16), ("tf32", has_tf32)) if not has(device)]


def total_memory(device: torch.device) -> int:
    """Return all the device's memory, in bytes. What is free would make a choice depend on the moment."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return psutil.virtual_memory().total


def has_room_for_float32(weights: int, device: torch.device) -> bool:
    """Return whether so many weights in float32 take little of the device's memory."""
    return weights * torch.float32.itemsize <= _SHARE_FOR_FLOAT32 * total_memory(device)


def shares_host_memory(device: torch.device) -> bool:
    """Apple's GPU has no memory of its own, so whatever is copied to the host still counts against it."""
    return device.type in ("cpu", "mps")
