"""A PyTensor Op for likelihood kernels, shared by all samplers.

A kernel is `kernel(points, with_gradient, *data) -> (values, gradients)`, where `points` has shape
(draws, parameters). It must compile under numba, for NUTS, or have `needs_python` set.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.graph.replace import _vectorize_node

from posterity._utils.parallel import map_in_threads
from posterity.numerics.jit import compile_kernel

_DRAWS_PER_CHUNK = 128
_MIN_POINTS_FOR_THREADS = 24


class KernelOp(Op):
    """A log likelihood and its gradient, batched over any leading axes of the point.

    The last input, `is_large`, selects the numba-compiled kernel over the NumPy one.
    """

    __props__ = ("kernel", "with_gradient")

    def __init__(self, kernel: Any, with_gradient: bool = False) -> None:
        self.kernel = kernel
        self.with_gradient = with_gradient

    def make_node(self, *inputs: Any) -> Apply:
        point, *data = (pt.as_tensor(np.array(x) if isinstance(x, bool) else x) for x in inputs)
        value = pt.tensor(dtype="float64", shape=point.type.shape[:-1])
        return Apply(self, [point, *data], [value, point.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        point, *data, is_large = inputs
        points = np.ascontiguousarray(point.reshape(-1, point.shape[-1]))
        kernel = compile_kernel(self.kernel) if is_large else self.kernel
        chunk_count = max(
            -(-len(points) // _DRAWS_PER_CHUNK), 1 + (len(points) >= _MIN_POINTS_FOR_THREADS)
        )
        chunks = np.array_split(points, chunk_count) if is_large else [points]
        results = map_in_threads(lambda chunk: kernel(chunk, self.with_gradient, *data), chunks)
        values, gradients = map(np.concatenate, zip(*results, strict=True))
        output_storage[0][0] = values.reshape(point.shape[:-1])
        output_storage[1][0] = gradients.reshape(point.shape)

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        unavailable = [grad_not_implemented(self, i, variable) for i, variable in enumerate(inputs)]
        if not isinstance(cotangents[1].type, DisconnectedType):
            return unavailable
        gradient = KernelOp(self.kernel, with_gradient=True).make_node(*inputs).outputs[1]
        return [cotangents[0][..., None] * gradient, *unavailable[1:]]

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0][:-1], shapes[0]]


@_vectorize_node.register(KernelOp)
def _vectorize(op: KernelOp, node: Apply, *inputs: Any) -> Apply:
    if any(new.ndim != old.ndim for new, old in zip(inputs[1:], node.inputs[1:], strict=True)):
        raise NotImplementedError("A kernel is batched over parameters, not over data.")
    return op.make_node(*inputs)
