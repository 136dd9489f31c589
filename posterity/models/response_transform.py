"""The inverse of a formula's response transform, such as `log(y)`, read from its syntax tree."""

import ast
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit

from posterity.formula.design import Design
from posterity.formula.encoder import evaluate_column
from posterity.formula.expressions import ALIAS, get_function_name

_LOG_BASES = {"log": 1.0, "log1p": 1.0, "log2": np.log(2), "log10": np.log(10)}
_EXPONENTS = {"sqrt": 0.5, "square": 2.0}

type InverseKind = Literal["identity", "exp", "expit", "power", "composite"]


@dataclass(frozen=True)
class ResponseTransform:
    """y = shift + factor * g(inner_shift + inner_factor * z), for the modelled response z.

    `kind` names g. It is "composite" for nested nonlinear functions, which are not inverted.
    """

    name: str
    """The expression y, as the user would write it."""
    kind: InverseKind = "identity"
    exponent: float = 1.0
    inner_shift: float = 0.0
    inner_factor: float = 1.0
    shift: float = 0.0
    factor: float = 1.0

    def invert(self, response: np.ndarray) -> np.ndarray:
        """Map values of the modelled response to the original scale."""
        values = self.inner_shift + self.inner_factor * response
        match self.kind:
            case "exp":
                values = np.exp(values)
            case "expit":
                values = expit(values)
            case "power":
                # Normal noise can reach below 0, where a fractional power is undefined.
                is_integer = float(self.exponent).is_integer()
                values = (values if is_integer else np.maximum(values, 0)) ** self.exponent
        return self.shift + self.factor * values

    def compose_affine(self, factor: float, shift: float = 0.0) -> ResponseTransform:
        """Return the transform to `shift + factor * y`."""
        return replace(self, factor=factor * self.factor, shift=shift + factor * self.shift)

    def compose_nonlinear(self, kind: InverseKind, exponent: float = 1.0) -> ResponseTransform:
        """Return the transform to g(y), where `kind` and `exponent` define g."""
        exponent = round(exponent, 12)
        if kind == "power" and exponent == 1:
            return self
        if self.kind == "identity":
            return ResponseTransform(self.name, kind, exponent, self.shift, self.factor)
        if (self.kind, kind) == ("exp", "power") and self.shift == 0 and self.factor > 0:
            return replace(
                self,
                inner_shift=exponent * self.inner_shift,
                inner_factor=exponent * self.inner_factor,
                factor=self.factor**exponent,
            )
        return replace(self, kind="composite")


def parse_response_transform(design: Design) -> ResponseTransform:
    """Invert the response's functions from the outermost inwards, while they are invertible.

    The remaining expression is y: a column for `log(y + 1)`, and the rate for `log(y / n)`.
    """
    transform = ResponseTransform(design.response_name)
    node = ast.parse(design.formula.response, mode="eval").body
    while step := _invert_outermost(node, transform, design):
        node, transform = step
    if transform == ResponseTransform(design.response_name):
        return transform
    aliases, code = design.formula.aliases, ast.unparse(node)
    return replace(transform, name=aliases.show(code))


def _invert_outermost(
    node: ast.expr, transform: ResponseTransform, design: Design
) -> tuple[ast.expr, ResponseTransform] | None:
    """Return the operand of `node` and the transform to it, or None if there is no inverse."""
    match node:
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as operator, operand=operand):
            return operand, transform.compose_affine(-1 if isinstance(operator, ast.USub) else 1)
        case ast.Call(args=[operand, *_]):
            return _invert_call(node, operand, transform, design)
        case ast.BinOp(left=left, right=right) if _is_constant(left) != _is_constant(right):
            return _invert_arithmetic(node, transform, design)
        case ast.BinOp(left=ast.Call() as left, op=ast.Sub(), right=ast.Call() as right) if (
            get_function_name(left) == get_function_name(right) in ("log", "log2", "log10")
        ):
            quotient = ast.BinOp(left.args[0], ast.Div(), right.args[0])
            return ast.Call(left.func, [quotient], []), transform
    return None


def _invert_call(
    call: ast.Call, operand: ast.expr, transform: ResponseTransform, design: Design
) -> tuple[ast.expr, ResponseTransform] | None:
    name = get_function_name(call)
    if name == "I":
        return operand, transform
    if name in ("scale", "center"):
        state = design.encoder.state["transforms"][design.formula.aliases.show(ast.unparse(call))]
        return operand, transform.compose_affine(
            *(np.ravel(state[k])[0] for k in ("unit", "shift"))
        )
    if name in _EXPONENTS:
        return _invert_power(operand, _EXPONENTS[name], transform, design)
    if name not in _LOG_BASES:
        return None
    natural_log = transform.compose_affine(_LOG_BASES[name])
    match operand:
        case ast.BinOp(
            left=proportion, op=ast.Div(), right=ast.BinOp(left=total, op=ast.Sub(), right=repeated)
        ) if name != "log1p" and _is_constant(total) and ast.compare(proportion, repeated):
            upper_bound = _evaluate_constant(total, design)
            return proportion, natural_log.compose_nonlinear("expit").compose_affine(upper_bound)
    return operand, natural_log.compose_nonlinear("exp").compose_affine(1, -(name == "log1p"))


def _invert_arithmetic(
    node: ast.BinOp, transform: ResponseTransform, design: Design
) -> tuple[ast.expr, ResponseTransform] | None:
    is_constant_first = _is_constant(node.left)
    operand = node.right if is_constant_first else node.left
    constant = _evaluate_constant(node.left if is_constant_first else node.right, design)
    match node.op:
        case ast.Add():
            return operand, transform.compose_affine(1, -constant)
        case ast.Sub():
            return operand, transform.compose_affine(-1 if is_constant_first else 1, constant)
        case ast.Mult() if constant:
            return operand, transform.compose_affine(1 / constant)
        case ast.Div() if constant:
            quotient = transform.compose_nonlinear("power", -1) if is_constant_first else transform
            return operand, quotient.compose_affine(constant)
        case ast.Pow() if constant and not is_constant_first:
            return _invert_power(operand, constant, transform, design)
    return None


def _invert_power(
    base: ast.expr, exponent: float, transform: ResponseTransform, design: Design
) -> tuple[ast.expr, ResponseTransform] | None:
    # Only an integer exponent admits a negative base, whose sign the inverse would lose.
    if float(exponent).is_integer():
        rows, state = design.table[design.used], deepcopy(design.encoder.state)
        if (evaluate_column(design.formula, f"I({ast.unparse(base)})", rows, state) < 0).any():
            return None
    return base, transform.compose_nonlinear("power", 1 / exponent)


def _is_constant(node: ast.expr) -> bool:
    return not ALIAS.search(ast.unparse(node))


def _evaluate_constant(node: ast.expr, design: Design) -> float:
    row = design.table.iloc[:0, :0].reindex([0])
    return float(evaluate_column(design.formula, ast.unparse(node), row).iloc[0])
