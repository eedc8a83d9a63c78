"""PyTorch's CPU tensors, read in place. PyTorch is imported only once a tensor has come from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastreg.support.optional import is_instance

if TYPE_CHECKING:
    from torch import Tensor


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def tensor_reader(tensor: Tensor, name: str) -> tuple[Callable[[slice], np.ndarray], float]:
    """A function that gives rows as a NumPy array, and the rounding of storage too narrow for kernels."""
    import torch

    tensor = tensor.detach()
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


def like_input(result: np.ndarray, given: object) -> np.ndarray | Tensor:
    """The result as a tensor, if `given` is one."""
    if type(given) is np.ndarray or not is_tensor(given):
        return result
    import torch

    return torch.from_numpy(result)
