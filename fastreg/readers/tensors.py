"""PyTorch's CPU tensors, read in place. PyTorch is never imported."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.support.optional import is_instance


def is_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor")


def tensor_reader(tensor: Any, name: str) -> tuple[Callable[[slice], np.ndarray], float]:
    """A function that gives rows as a NumPy array, and the rounding of storage too narrow for kernels."""
    torch, tensor = sys.modules["torch"], tensor.detach()
    if not tensor.is_cpu:
        raise TypeError(
            f"{name} is on the device {tensor.device}, and fastreg runs on the CPU. Pass {name}.cpu()."
        )
    if tensor.is_complex():
        raise TypeError(f"{name} holds complex numbers. Fit its .real and .imag parts separately.")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is sparse. Pass {name}.to_dense().")
    narrow = tensor.is_floating_point() and tensor.element_size() < 4

    def read(rows: slice) -> np.ndarray:
        return (tensor[rows].float() if narrow else tensor[rows]).numpy(force=True)

    return read, torch.finfo(tensor.dtype).eps / 2 if narrow else 0.0


def like_input(result: np.ndarray, given: Any) -> Any:
    """The result as a tensor, if `given` is one."""
    return (
        sys.modules["torch"].from_numpy(result)
        if type(given) is not np.ndarray and is_tensor(given)
        else result
    )
