"""PyTensor Op for a vector-valued kernel."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented

from posterity.models.kernels.op import KernelOp


class MapOp(KernelOp):
    """Returns the vector in the last entries of its second output, one entry per data row."""

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        point, row_count = inputs[0], inputs[1].shape[0]
        seeded = pt.set_subtensor(point[..., -row_count:], cotangents[1][..., -row_count:])
        gradient = MapOp(self.kernel, with_gradient=True).make_node(seeded, *inputs[1:]).outputs[1]
        return [gradient, *(grad_not_implemented(self, i, x) for i, x in enumerate(inputs) if i)]
