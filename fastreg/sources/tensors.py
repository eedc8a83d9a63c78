"""PyTorch tensors, and other libraries' GPU arrays seen as tensors. PyTorch is imported only for those."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.core.optional import is_instance, require

_CUDA_DEVICES = (2, 13)  # DLPack's codes for device and managed memory


def is_on_gpu(value: Any) -> bool:
    if is_instance(value, "torch", "Tensor"):
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_DEVICES


def as_tensor(value: Any) -> Any:
    """A tensor that shares the value's memory, or None if NumPy is the way to read it."""
    if is_instance(value, "torch", "Tensor"):
        return value.detach()
    if not is_on_gpu(value):
        return None
    torch = require("torch", "Fitting GPU arrays", "torch triton")
    backwards = any(stride < 0 for stride in getattr(value, "strides", ()))
    return torch.from_dlpack(value.copy() if backwards else value)  # a tensor cannot run backwards


def rounding_of_tensor(tensor: Any) -> float:
    """The relative rounding of types narrower than float64, or else 0."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 8
    return float(sys.modules["torch"].finfo(tensor.dtype).eps) / 2 if narrow else 0.0


def tensor_reader(tensor: Any, name: str) -> tuple[Callable[[slice], np.ndarray], float]:
    """A function that gives rows as a NumPy array, and the rounding of their storage."""
    if tensor.is_complex():
        raise TypeError(f"{name} holds complex numbers. Fit its .real and .imag parts separately.")
    if tensor.layout != sys.modules["torch"].strided:
        raise TypeError(f"{name} is sparse. Pass {name}.to_dense().")
    widen = tensor.is_floating_point() and tensor.element_size() < 4

    def read(rows: slice) -> np.ndarray:
        return (tensor[rows].float() if widen else tensor[rows]).numpy(force=True)

    return read, rounding_of_tensor(tensor) if widen else 0.0


def like_input(result: Any, given: Any) -> Any:
    """The result in the library and on the device of `given`, if that is a tensor or a GPU array."""
    if type(given) is np.ndarray:
        return result
    if is_instance(given, "torch", "Tensor"):
        return sys.modules["torch"].as_tensor(result, device=given.device)
    if not is_on_gpu(given):
        return result
    tensor = sys.modules["torch"].as_tensor(result, device=f"cuda:{given.__dlpack_device__()[1]}")
    library = sys.modules[type(given).__module__.partition(".")[0]]
    if hasattr(given, "__array_namespace__"):
        library = given.__array_namespace__()
    return library.from_dlpack(tensor.contiguous()) if hasattr(library, "from_dlpack") else tensor
