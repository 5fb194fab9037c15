"""Orthogonalise a stack of matrices by a Newton-Schulz iteration."""

import torch
from torch import Tensor

# Jordan et al. 2024. They trade convergence for a steep start: singular values end between about 0.7 and 1.2.
_A, _B, _C = 3.4445, -4.775, 2.0315
_SMALLEST_NORM = 1e-7
# From this ratio of its sides on, a matrix takes fewer operations by way of its Gram matrix.
_WIDE = 2


def orthogonalize(matrices: Tensor, steps: int = 5) -> Tensor:
    """Bring each matrix's singular values near one, and keep its singular vectors.

    Each step is `X = (a + bG + cG^2) X`, where `G = X X^T` on the shorter side.

    Args:
        matrices: A stack of shape (count, rows, columns). It is overwritten.
        steps: Each one lifts a small singular value by a factor of 3.4.
    """
    is_tall = matrices.shape[1] > matrices.shape[2]
    matrices /= torch.linalg.matrix_norm(matrices, keepdim=True).clamp_(min=_SMALLEST_NORM)
    # bf16 is quick on a GPU that has it. Most CPUs emulate it.
    if matrices.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        matrices = matrices.bfloat16()
    wide = matrices.mT if is_tall else matrices
    if wide.shape[2] >= _WIDE * wide.shape[1] and wide.dtype != torch.bfloat16:
        product = _product_of_steps(wide @ wide.mT, steps)
        return matrices @ product.mT if is_tall else product @ matrices
    for _ in range(steps):
        wide = _polynomial(wide @ wide.mT) @ wide
    return wide.mT if is_tall else wide


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    factor.diagonal(dim1=1, dim2=2).add_(_A)
    return factor


def _product_of_steps(gram: Tensor, steps: int) -> Tensor:
    """All the steps as one small matrix. This squares the rounding error, which only bf16 cannot bear."""
    product = factor = _polynomial(gram)
    for _ in range(steps - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product
