"""The operations of a layer, with their gradients: compiled for a CPU, torch's for a GPU."""

from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from hubbub.base.arrays import Array
from hubbub.gcn import dropout
from hubbub.gcn.halves import HalfProduct
from hubbub.gcn.sparse import Sparse, aligned
from hubbub.training.compute import Compute


class Operations(Protocol):
    def sparse_product(self, sparse: Sparse, dense: Tensor) -> Tensor: ...

    def dense_product(self, left: Tensor, right: Tensor) -> Tensor: ...

    def activate(self, values: Tensor, bias: Tensor, rate: float, seed: int) -> Tensor:
        """Apply bias, ReLU and dropout. ``values`` may be overwritten."""

    def normalise(
        self, values: Tensor, gain: Tensor, bias: Tensor, rate: float, seed: int
    ) -> Tensor:
        """Apply layer norm, ReLU and dropout. ``values`` are kept."""


def operations_for(device: str) -> Operations:
    return NumbaOperations() if device == "cpu" else TorchOperations()


class Resident(Sparse):
    """A sparse matrix on a device, whose ``columns`` and ``values`` are tensors."""

    offsets: Tensor
    """``starts`` there too. The host's copy says which entries some rows have."""

    @classmethod
    def uploaded(cls, sparse: Sparse, compute: Compute) -> "Resident":
        entries, starts = slice(*sparse.starts[[0, -1]]), sparse.starts - sparse.starts[0]
        arrays = starts, sparse.columns[entries], sparse.values[entries]
        offsets, columns, values = map(compute.tensor, arrays)
        return cls._made(starts, offsets, columns.long(), values)

    def rows(self, start: int, end: int) -> "Resident":
        rows = slice(start, end + 1)
        return self._made(self.starts[rows], self.offsets[rows], self.columns, self.values)

    def with_values(self, values: Tensor) -> "Resident":
        return self._made(self.starts, self.offsets, self.columns, values)

    @classmethod
    def _made(cls, starts: Array, offsets: Tensor, columns: Any, values: Any) -> "Resident":
        (made := cls(starts, columns, values)).offsets = offsets
        return made


class TorchOperations:
    def sparse_product(self, sparse: Sparse, dense: Tensor) -> Tensor:
        """A weighted bag of rows is a product with CSR, which needs no sorting beforehand."""
        if not isinstance(sparse, Resident):
            sparse = Resident.uploaded(sparse, Compute(str(dense.device)))
        first, end = sparse.starts[[0, -1]].tolist()
        columns, values = (cast(Tensor, own[first:end]) for own in sparse[1:])
        return torch.nn.functional.embedding_bag(
            columns, dense, sparse.offsets - first, mode="sum", per_sample_weights=values,
            include_last_offset=True,
        )  # fmt: skip

    def dense_product(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right

    def activate(self, values: Tensor, bias: Tensor, rate: float, seed: int) -> Tensor:
        return torch.nn.functional.dropout((values + bias).relu_(), rate)

    def normalise(
        self, values: Tensor, gain: Tensor, bias: Tensor, rate: float, seed: int
    ) -> Tensor:
        normalised = torch.nn.functional.layer_norm(values, gain.shape, gain, bias)
        return torch.nn.functional.dropout(normalised.relu(), rate)


class NumbaOperations:
    def sparse_product(self, sparse: Sparse, dense: Tensor) -> Tensor:
        return _SparseProduct.apply(sparse, dense)  # type: ignore[no-untyped-call]

    def dense_product(self, left: Tensor, right: Tensor) -> Tensor:
        return _DenseProduct.apply(left, right)  # type: ignore[no-untyped-call]

    def activate(self, values: Tensor, bias: Tensor, rate: float, seed: int) -> Tensor:
        return _Activation.apply(values, bias, rate, seed)  # type: ignore[no-untyped-call]

    def normalise(
        self, values: Tensor, gain: Tensor, bias: Tensor, rate: float, seed: int
    ) -> Tensor:
        return _Normalisation.apply(values, gain, bias, rate, seed)  # type: ignore[no-untyped-call]


class HalfOperations(NumbaOperations):
    def dense_product(self, left: Tensor, right: Tensor) -> Tensor:
        return HalfProduct.apply(left, right)  # type: ignore[no-untyped-call]


def _array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def _product(left: Array, right: Array) -> Tensor:
    """Multiply with NumPy's BLAS, which beats torch's on AMD's CPUs and for narrow matrices."""
    return torch.from_numpy(np.matmul(left, right, out=aligned(len(left), right.shape[1])))


class _SparseProduct(Function):
    @staticmethod
    def forward(context: Any, sparse: Sparse, dense: Tensor) -> Tensor:
        context.sparse, context.width = sparse, len(dense)
        return torch.from_numpy(sparse.times(_array(dense)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        result = context.sparse.transposed_times(_array(gradient), context.width)
        return None, torch.from_numpy(result)


class _DenseProduct(Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        return _product(_array(left), _array(right))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        left, right = map(_array, context.saved_tensors)
        by_left = _product(_array(gradient), right.T) if context.needs_input_grad[0] else None
        return by_left, _product(left.T, _array(gradient))


class _Activation(Function):
    """Fused activation. Its output must feed one product alone, whose gradient it overwrites."""

    @staticmethod
    def forward(context: Any, values: Tensor, bias: Tensor, rate: float, seed: int) -> Tensor:
        dropout.activate(_array(values), _array(bias), rate, seed)
        context.mark_dirty(values)
        context.save_for_backward(values)
        context.rate = rate
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (outputs,) = context.saved_tensors
        by_bias = dropout.activation_gradient(_array(gradient), _array(outputs), context.rate)
        return gradient, torch.from_numpy(by_bias), None, None


class _Normalisation(Function):
    """Its output too must feed one product alone."""

    @staticmethod
    def forward(
        context: Any, values: Tensor, gain: Tensor, bias: Tensor, rate: float, seed: int
    ) -> Tensor:
        outputs = torch.from_numpy(aligned(*values.shape))
        given = _array(values), _array(gain), _array(bias)
        context.moments, context.rate = dropout.normalise(*given, rate, seed, _array(outputs)), rate
        context.save_for_backward(values, outputs, gain)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, outputs, gain = map(_array, context.saved_tensors)
        by_gain, by_bias = dropout.normalisation_gradient(
            _array(gradient), values, outputs, context.moments, gain, context.rate
        )
        return gradient, torch.from_numpy(by_gain), torch.from_numpy(by_bias), None, None
