"""Which device the learner trains on, and why it cannot use a GPU when it cannot."""

import ctypes
import os
import warnings
from pathlib import Path

import torch

from selfplay_common.errors import InputError

DRIVER = "libcuda.so.1"
DRIVER_FOLDERS = (Path("/usr/local/nvidia/lib64"), Path("/usr/local/nvidia/lib"))
"""Where GKE mounts the driver. An image has to put them on its library path itself."""
CUDA_12_BUILD = (
    "replace torch with its build for CUDA 12, tagged cu126, as PyTorch's own instructions for "
    "installing describe"
)
TURING = 7, 5
"""The compute capability of the oldest GPUs that CUDA 13 supports."""


def choose_device(name: str) -> torch.device:
    """Return the device `name`, which is cpu, cuda, or auto for a GPU if torch can use one."""
    if name == "cpu":
        return torch.device("cpu")
    if (problem := gpu_problem()) is None:
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise InputError(f"learner.device is cuda, but torch finds no CUDA GPU to use: {problem}")
    return torch.device("cpu")


def gpu_problem() -> str | None:
    """A clause that says why torch cannot use a GPU here, or None once it has computed on one."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    # Torch warns at length of some causes that the clause will name.
    with warnings.catch_warnings(action="ignore"):
        try:
            ones = torch.ones(8, 8, device="cuda")
            total = (ones @ ones).sum().item()
        except Exception as error:  # Torch raises several kinds while it starts CUDA.
            return _driver_problem() or _failure(error)
    return None if total == 8**3 else "a small product came out wrong on the GPU"


def refuse_tf32() -> None:
    """Have float32 products and convolutions on a GPU keep all 24 bits, in this whole process.

    TF32 cuts them to 11. It is cuDNN's default, and NVIDIA's images make it that of products too,
    by TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1. Whatever can do with fewer bits asks for bfloat16.
    """
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def first_line(error: Exception) -> str:
    """Return an error's first line, without the general advice that torch adds to CUDA errors."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        for folder in DRIVER_FOLDERS:
            if (folder / DRIVER).exists():
                return f"{DRIVER} is in {folder}, which LD_LIBRARY_PATH leaves out"
        return f"{DRIVER} cannot be loaded, so NVIDIA's driver is missing or off the library path"
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    # A driver serves every runtime of its own major version.
    if 0 < major < int((torch.version.cuda or "0").partition(".")[0]):
        return (
            f"the driver is too old: it supports CUDA {major}.{minor}, "
            f"and torch was built for {torch.version.cuda}; update it (CUDA 13 needs 580)"
        ) + f", or {CUDA_12_BUILD}" * (major == 12)
    return None


def _failure(error: Exception) -> str:
    message = first_line(error)
    if "No CUDA GPUs are available" in message:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        return f"no GPU is visible to this process{hint}"
    if "no kernel image" in message:
        major, minor = torch.cuda.get_device_capability()
        return (
            f"torch {torch.__version__} has no kernels for this GPU, which is sm_{major}{minor}, "
            f"only for {', '.join(torch.cuda.get_arch_list())}"
        ) + f"; {CUDA_12_BUILD}" * ((major, minor) < TURING)
    return f"a small product failed on the GPU ({message})"
