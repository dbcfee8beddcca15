"""MuSGD: Nesterov SGD, plus a share of Muon's orthogonalised momentum for each matrix.

The arithmetic and the stored state are those of Ultralytics' optimiser. That one works in bfloat16, which most CPUs and
older GPUs only emulate, and takes its rates as Python numbers, which a CUDA graph would freeze.
"""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

from jcpb_yolo.files import Document

_MUON_SHARE = 0.2
# Muon's quintic, which takes every singular value to about 1.
_A = 3.4445
_B = -4.7750
_C = 2.0315
# Five iterations, in rounds that each make the Gram matrix anew. In a longer round, its rounding errors would explode.
_FLOAT32_ROUNDS = (2, 3)  # short enough for TF32
_HALF_ROUNDS = (1, 1, 1, 1, 1)


class MuSGD(Optimizer):
    """A group without `use_muon` gets plain Nesterov SGD. Its `lr` and `momentum` may be tensors."""

    def __init__(self, groups: list[dict[str, object]], precision: torch.dtype) -> None:
        """It orthogonalises in `precision`."""
        super().__init__(groups, {"weight_decay": 0.0})
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        directions = self._muon_directions()
        for group in self.param_groups:
            if not (weights := _stepped(group)):
                continue
            gradients = _gradients(weights)
            if group["weight_decay"]:
                gradients = list(torch._foreach_add(gradients, weights, alpha=group["weight_decay"]))
            velocities = self._buffers(weights, "momentum_buffer_SGD" if group.get("use_muon") else "momentum_buffer")
            changes = _nesterov(gradients, velocities, group["momentum"])
            if group.get("use_muon"):
                torch._foreach_add_(changes, [directions[weight] for weight in weights], alpha=_MUON_SHARE)
            torch._foreach_mul_(changes, group["lr"])
            torch._foreach_sub_(weights, changes)

    def _muon_directions(self) -> dict[Tensor, Tensor]:
        """For the matrices of all groups at once, so that those of one size share their multiplications."""
        weights, momenta = list[Tensor](), list[Tensor]()
        for group in self.param_groups:
            if group.get("use_muon") and (own := _stepped(group)):
                shares = list(torch._foreach_mul(_gradients(own), 1 - group["momentum"]))
                momenta += _nesterov(shares, self._buffers(own, "momentum_buffer"), group["momentum"])
                weights += own
        return dict(zip(weights, orthogonalised(momenta, self.precision), strict=True))

    def _buffers(self, weights: list[Tensor], key: str) -> list[Tensor]:
        for weight in weights:
            if self.state[weight].get(key) is None:
                self.state[weight][key] = torch.zeros_like(weight)
        return [self.state[weight][key] for weight in weights]


def _stepped(group: Document) -> list[Tensor]:
    return [weight for weight in group["params"] if weight.grad is not None]


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def _nesterov(gradients: list[Tensor], velocities: list[Tensor], momentum: float | Tensor) -> list[Tensor]:
    """Update `velocities`, and look one step ahead along them."""
    torch._foreach_mul_(velocities, momentum)
    torch._foreach_add_(velocities, gradients)
    ahead = list(torch._foreach_mul(velocities, momentum))
    torch._foreach_add_(ahead, gradients)
    return ahead


def orthogonalised(tensors: list[Tensor], precision: torch.dtype) -> list[Tensor]:
    """Each of `tensors`, as a matrix with a row for each output, with its singular values brought near 1."""
    places: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))  # by rows, then by columns
    matrices = [_wide_matrix(tensor) for tensor in tensors]
    for index, matrix in enumerate(matrices):
        places[matrix.shape[0]][matrix.shape[1]].append(index)
    results = list(tensors)
    for by_columns in places.values():
        stacks = [torch.stack([matrices[index] for index in indices]) for indices in by_columns.values()]
        for indices, stack in zip(by_columns.values(), _newton_schulz(stacks, precision), strict=True):
            for index, matrix in zip(indices, stack, strict=True):
                results[index] = _shaped_like(tensors[index], matrix)
    return results


def _newton_schulz(stacks: list[Tensor], precision: torch.dtype) -> list[Tensor]:
    """For stacks (N, rows, columns) that have the same number of rows. It overwrites them.

    An iteration multiplies X by a polynomial of X·Xᵀ. So several can run on that small square alone, whatever the
    number of columns, and reach X as one product.
    """
    for stack in stacks:
        stack /= torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True) + 1e-7
    stacks = [stack.to(precision) for stack in stacks]
    rounds = _FLOAT32_ROUNDS if precision == torch.float32 else _HALF_ROUNDS
    for iterations in rounds:
        gram = torch.cat([stack @ stack.mT for stack in stacks])
        product = factor = _quintic_factor(gram)
        for _ in range(iterations - 1):
            gram = factor @ gram @ factor
            factor = _quintic_factor(gram)
            product = factor @ product
        parts = product.split([len(stack) for stack in stacks])
        stacks = [part @ stack for part, stack in zip(parts, stacks, strict=True)]
    return [stack.float() for stack in stacks]


def _quintic_factor(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    factor.diagonal(dim1=1, dim2=2).add_(_A)
    return factor


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.ndim == 4 and not tensor.is_contiguous()


def _is_tall(tensor: Tensor) -> bool:
    return tensor.shape[0] ** 2 > tensor.numel()


def _wide_matrix(tensor: Tensor) -> Tensor:
    """Columns come in the order of memory, which spares a copy; their order changes nothing."""
    matrix = (tensor.permute(0, 2, 3, 1) if _is_channels_last(tensor) else tensor).flatten(1)
    return matrix.T if _is_tall(tensor) else matrix


def _shaped_like(tensor: Tensor, matrix: Tensor) -> Tensor:
    """Undoes `_wide_matrix`, with the same strides: a GPU handles a list of tensors in one launch only then."""
    rows = matrix.T.contiguous() if _is_tall(tensor) else matrix
    result = rows.as_strided(tensor.shape, tensor.stride())
    height, width = tensor.shape[-2:]
    return result * (height / width) ** 0.5 if height > width else result
