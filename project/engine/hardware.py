"""Settings that suit the machine."""

import ctypes
import platform
from typing import TypeVar

import torch

T = TypeVar("T")


def device_type(accelerator: object = "auto") -> str:
    if accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available():
        return "cuda"
    return "mps" if accelerator != "cpu" and torch.backends.mps.is_available() else "cpu"


def describe_machine() -> str:
    """Equal on two machines if device settings that suit one suit the other."""
    return f"{device_type()} x{torch.cuda.device_count()} {best_precision(device_type())}"


def best_precision(device: str) -> str:
    if device == "cuda":  # before Ampere, as on Colab's T4, bf16 is emulated and slow
        return "bf16-mixed" if torch.cuda.get_device_capability()[0] >= 8 else "16-mixed"
    if device == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16-mixed"
    return "32-true"


def tune(device: str) -> None:
    if device == "cuda":
        torch.set_float32_matmul_precision("high")
    # By default glibc hands every large tensor back to the system, and faults it in again.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # their numbers in malloc.h
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**30)


def nearby(inputs: T, device: torch.device) -> T:
    """Keep a data set on the GPU, unless it would take over a third of the free memory."""
    if isinstance(inputs, torch.Tensor) and device.type == "cuda":
        fits = inputs.nbytes < torch.cuda.mem_get_info(device)[0] / 3
        return inputs.to(device) if fits else inputs  # type: ignore[return-value]
    return inputs
