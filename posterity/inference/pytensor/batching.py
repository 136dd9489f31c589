"""Vectorises the graph of one point into a NumPy function of many, without compiling it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Apply, Op, clone_replace, rewrite_graph, vectorize_graph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.rewriting.blockwise import local_useless_unbatched_blockwise

type BatchedFunction = Callable[..., list[np.ndarray]]
"""Takes points of shape (count, size), followed by the data arrays."""
_OPTIONS: dict[str, Any] = {"on_unused_input": "ignore", "trust_input": True}


def build_batched_function(
    point: Any, inputs: Sequence[Any], outputs: list[Any]
) -> BatchedFunction:
    """Return `outputs` as a function of a batch of values of `point`, and of `inputs`."""
    if any(isinstance(_get_core_op(variable), OpFromGraph) for variable in ancestors(outputs)):
        outputs = _inline_inner_graphs(outputs)
    if any(map(_has_python_loop, ancestors(outputs))):
        return build_looped_function(point, inputs, outputs)
    points = pt.matrix("points", shape=(None, *point.type.shape), dtype="float64")
    batched_outputs = vectorize_graph(outputs, {point: points})
    # An output that does not depend on `point` has no batch axis yet.
    batched_outputs = [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (points.shape[0], *new.shape))
        for old, new in zip(outputs, batched_outputs, strict=True)
    ]
    rewrites = (
        _rewrite_as_numpy,
        _rewrite_batched_dot,
        _rewrite_batched_join,
        _rewrite_batched_split,
    )
    batched_outputs = rewrite_graph(batched_outputs, include=(), custom_rewrite=in2out(*rewrites))
    return pytensor.function([points, *inputs], batched_outputs, mode=_NUMPY_MODE, **_OPTIONS)


def build_looped_function(point: Any, inputs: Sequence[Any], outputs: list[Any]) -> BatchedFunction:
    """Compile a graph that cannot be vectorised, and call it once per point."""
    function = pytensor.function([point, *inputs], outputs, **_OPTIONS)
    return lambda points, *data: [
        np.array(outputs_by_point)
        for outputs_by_point in zip(*(function(row, *data) for row in points), strict=True)
    ]


def _get_core_op(variable: Any) -> Any:
    op = variable.owner.op if variable.owner else None
    return getattr(op, "core_op", op)


def _inline_inner_graphs(outputs: list[Any]) -> list[Any]:
    """Inline `OpFromGraph` nodes, such as softmax and logsumexp, so that they can be vectorised."""
    inlining = in2out(local_useless_unbatched_blockwise, _inline_op_from_graph)
    # Clone first, since rewriting is in place and NUTS compiles the original graph.
    outputs = rewrite_graph(clone_replace(outputs), include=(), custom_rewrite=inlining)
    # Resolve shapes, or those that depend on the point would be vectorised with it.
    return rewrite_graph(outputs, include=("ShapeOpt", "canonicalize"))


def _softplus(x: Any) -> Any:
    return pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x)))


# Without these, Python mode would run each element by element.
_NUMPY_FORMS: Mapping[type, Callable[..., Any]] = {
    ps.Softplus: _softplus,
    ps.Log1mexp: lambda x: pt.switch(x < -np.log(2), pt.log1p(-pt.exp(x)), pt.log(-pt.expm1(x))),
    ps.Clip: lambda x, low, high: pt.minimum(pt.maximum(x, low), high),
    ps.Second: lambda template, x: pt.switch(pt.eq(template, template), x, x),
    ps.Identity: lambda x: x,
}


@node_rewriter([OpFromGraph])
def _inline_op_from_graph(fgraph: Any, node: Any) -> list[Any]:
    return inline_ofg_node(node)


@node_rewriter([Elemwise])
def _rewrite_as_numpy(fgraph: Any, node: Any) -> list[Any] | None:
    form = _NUMPY_FORMS.get(type(node.op.scalar_op))
    return [form(*node.inputs).astype(node.outputs[0].dtype)] if form else None


@node_rewriter([Blockwise])
def _rewrite_batched_dot(fgraph: Any, node: Any) -> list[Any] | None:
    """Replace a data matrix times a batch of vectors with one matrix product."""
    if not isinstance(node.op.core_op, Dot) or node.outputs[0].ndim != 3:
        return None
    left, right = node.inputs
    if left.type.shape[0] == 1 and right.type.shape[2] == 1:
        return [pt.dot(right.squeeze(2), left.squeeze(0).T)[:, :, None]]
    if right.type.shape[0] == 1 and left.type.shape[1] == 1:
        return [pt.dot(left.squeeze(1), right.squeeze(0))[:, None, :]]
    return None


@node_rewriter([Blockwise])
def _rewrite_batched_join(fgraph: Any, node: Any) -> list[Any] | None:
    """Concatenate sampled and fixed values in one call, where PyTensor would loop over points."""
    batched_inputs = [operand for operand in node.inputs if operand.type.shape[0] != 1]
    if not (isinstance(node.op.core_op, Join) and node.op.batch_ndim(node) == 1 and batched_inputs):
        return None
    parts = [
        pt.repeat(x, batched_inputs[0].shape[0], 0) if x.type.shape[0] == 1 else x
        for x in node.inputs
    ]
    return [pt.concatenate(parts, axis=node.op.core_op.axis + 1)]


@node_rewriter([Blockwise])
def _rewrite_batched_split(fgraph: Any, node: Any) -> list[Any] | None:
    """Vectorise `Split`, which is the gradient of `Join`."""
    op = node.op.core_op
    if not (isinstance(op, Split) and node.op.batch_ndim(node) == 1):
        return None
    # Every point has the same shapes, and so the same sizes.
    operand, sizes = node.inputs
    return Split(op.len_splits, op.axis + 1)(operand, sizes[0], return_list=True)


def _has_python_loop(variable: Any) -> bool:
    """Whether vectorising `variable` would leave a Python loop, so that compiling is faster."""
    op = variable.owner.op if variable.owner else None
    if isinstance(op, Elemwise):
        op_class = type(op.scalar_op)
        return not (
            getattr(op_class, "nfunc_spec", None) or op_class in _NUMPY_FORMS or op_class is ps.Cast
        )
    return isinstance(_get_core_op(variable), HasInnerGraph)


class _UFunc(Op):
    """An `Elemwise` without its shape checks, which cost more than most of the arithmetic."""

    __props__ = ("function",)

    def __init__(self, function: Any) -> None:
        self.function = function

    def perform(self, node: Any, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.asarray(self.function(*inputs), node.outputs[0].type.dtype)


@node_rewriter([Elemwise])
def _rewrite_as_ufunc(fgraph: Any, node: Any) -> list[Any] | None:
    op = node.op
    op.prepare_node(node, None, None, "py")
    is_direct = op.nfunc and op.nfunc_spec[1] == len(node.inputs)
    function = op.nfunc if is_direct else getattr(node.tag, "ufunc", None)
    # A signature keeps NumPy from working on small integers in half precision.
    if function is None or len(node.outputs) > 1 or hasattr(node.tag, "sig"):
        return None
    return Apply(_UFunc(function), node.inputs, [node.outputs[0].type()]).outputs


_NUMPY_MODE = Mode("py", "fast_compile").register((in2out(_rewrite_as_ufunc), 100))
