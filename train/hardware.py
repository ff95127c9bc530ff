"""Choosing the device and the number format."""

import torch

from datatools.errors import InputError


def choose_device(wanted: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted != "auto" and not present[wanted]:
        raise InputError("--device", f"PyTorch finds no {wanted} device here", "Leave the option out.")
    return torch.device(next(name for name in present if present[name]) if wanted == "auto" else wanted)


def use_bfloat16(device: torch.device, precision: str) -> bool:
    """Only with instructions for it: emulated, it is several times slower than float32."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
