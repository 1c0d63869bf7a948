"""The language of `where`. Python's parser reads it; nothing of it is ever run as Python.

Parsing turns the syntax tree into NumPy calls from the tables below and refuses all else.
"""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError

MAX_LENGTH = 1024
_MAX_DEPTH = 200


class Operand(NamedTuple):
    """A variable, or one column of it."""

    name: str
    column: tuple[int, ...]


_Values = Mapping[Operand, NDArray[Any]]
_Term = Callable[[_Values], Any]


def _in_floats(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: operation(*(value * np.float64(1) for value in values))


def _without_overflow(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Exact on integers as long as the result fits, and in floating point beyond."""

    def apply(*values: Any) -> Any:
        rough = _in_floats(operation)(*values)
        is_whole = all(value.dtype.kind == "i" for value in values)
        return operation(*values) if is_whole and np.all(np.abs(rough) < 9.2e18) else rough

    return apply


def _dividing(operation: Callable[..., Any]) -> Callable[..., Any]:
    def apply(left: Any, right: Any) -> Any:
        if np.any(right == 0):
            return _in_floats(operation)(left, right)
        # NumPy would take signed with unsigned into floats, and lose a large id's last digits.
        if left.dtype.kind == "u" and right.dtype.kind == "i" and np.all(right > 0):
            return _widen(operation(left, right.astype(np.uint64)))
        return operation(left, right)

    return apply


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: _without_overflow(np.add),
    ast.Sub: _without_overflow(np.subtract),
    ast.Mult: _without_overflow(np.multiply),
    ast.Div: np.true_divide,
    ast.FloorDiv: _dividing(np.floor_divide),
    ast.Mod: _dividing(np.remainder),
    ast.Pow: _in_floats(np.power),
    ast.USub: _without_overflow(np.negative),
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_LOGIC: dict[type, Callable[..., Any]] = {ast.And: np.logical_and, ast.Or: np.logical_or}
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "abs": (_without_overflow(np.abs), 1),
    **{name: (getattr(np, name), 1) for name in ("sqrt", "cbrt", "exp", "log", "log2", "log10")},
    **{name: (getattr(np, name), 1) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": (getattr(np, f"arc{name}"), 1) for name in ("sin", "cos", "tan")},
    **{name: (getattr(np, name), 1) for name in ("floor", "ceil", "round", "sign", "real", "imag")},
    "atan2": (np.arctan2, 2),
    "hypot": (np.hypot, 2),
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
}
_TESTS: dict[str, tuple[Callable[..., Any], int]] = {
    "isnan": (np.isnan, 1),
    "isfinite": (np.isfinite, 1),
}


class Condition:
    """A parsed `where`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.operands: list[Operand] = []
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise ArgumentError(f"where takes text of at most {MAX_LENGTH} characters")
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except SyntaxError as error:
            raise self.error(error.msg) from None
        except (ValueError, RecursionError, MemoryError):
            raise self.error("it cannot be parsed") from None
        level: list[ast.AST] = [tree]
        for _ in range(_MAX_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise self.error(f"it is nested more than {_MAX_DEPTH} deep")
        self._holds = self._truth(tree)
        if not self.operands:
            raise self.error("it names no variable")

    def error(self, fault: str) -> ArgumentError:
        return ArgumentError(f"where={self.text!r}: {fault}")

    def holds(self, values: _Values) -> NDArray[np.bool_]:
        """For which rows it holds, given each operand's values."""
        with np.errstate(all="ignore"):
            widened = {operand: _widen(value) for operand, value in values.items()}
            try:
                return np.asarray(self._holds(widened))
            except TypeError as error:
                raise self.error(f"it does not fit the variables' types: {error}") from None

    def _truth(self, node: ast.expr) -> _Term:
        match node:
            case ast.BoolOp(op, values):
                return _fold(_LOGIC[type(op)], [self._truth(value) for value in values])
            case ast.UnaryOp(ast.Not(), operand):
                return _call(np.logical_not, self._truth(operand))
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                terms = [self._number(side) for side in (left, *others)]
                pairs = zip(ops, terms, terms[1:], strict=False)
                links = [_call(_COMPARISONS[type(op)], a, b) for op, a, b in pairs]
                return _fold(np.logical_and, links)
            case ast.Call(ast.Name(name)) if name in _TESTS:
                return self._function(node, *_TESTS[name])
        self._number(node)
        raise self.error(f"{ast.unparse(node)} is a number, not a condition: compare it")

    def _number(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
                value = _literal(number)
                return lambda _: value
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _call(_ARITHMETIC[type(op)], self._number(left), self._number(right))
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                return _call(_ARITHMETIC[type(op)], self._number(operand))
            case ast.Call(ast.Name("where"), [holds, yes, no], []):
                return _call(np.where, self._truth(holds), self._number(yes), self._number(no))
            case ast.Call(ast.Name(name)) if name in _FUNCTIONS:
                return self._function(node, *_FUNCTIONS[name])
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) | ast.UnaryOp(op=ast.Invert()):
                raise self.error("write and, or and not in place of &, | and ~")
            case ast.Subscript(variable, index):
                return self._operand(Operand(self._name(variable), self._column(index)))
        return self._operand(Operand(self._name(node), ()))

    def _function(self, node: ast.Call, function: Callable[..., Any], count: int) -> _Term:
        if node.keywords or len(node.args) != count:
            raise self.error(f"{ast.unparse(node.func)} takes {count} argument{'s' * (count > 1)}")
        return _call(function, *map(self._number, node.args))

    def _operand(self, operand: Operand) -> _Term:
        if operand not in self.operands:
            self.operands.append(operand)
        return lambda values: values[operand]

    def _name(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) | ast.Constant(str(name)):
                return name
            case ast.Attribute(group, name):
                return f"{self._name(group)}/{name}"
        raise self.error(
            f"{ast.unparse(node)} is not allowed here; a condition has variables, numbers, "
            "+ - * / // % **, comparisons, and, or, not, "
            f"and {', '.join([*_FUNCTIONS, *_TESTS, 'where'])}"
        )

    def _column(self, node: ast.expr) -> tuple[int, ...]:
        column = []
        for entry in node.elts if isinstance(node, ast.Tuple) else [node]:
            if not (isinstance(entry, ast.Constant) and type(entry.value) is int):
                raise self.error("a column is chosen by its number, as in velocity[0]")
            column.append(entry.value)
        return tuple(column)


def _call(function: Callable[..., Any], *terms: _Term) -> _Term:
    return lambda values: function(*[term(values) for term in terms])


def _fold(function: Callable[..., Any], terms: list[_Term]) -> _Term:
    return lambda values: functools.reduce(function, (term(values) for term in terms))


def _literal(number: int | float) -> Any:
    if isinstance(number, int) and number < 2**64:
        return _widen(np.asarray(number, np.uint64))
    return np.float64(number if number < 2**1023 else "inf")


def _widen(value: NDArray[Any]) -> NDArray[Any]:
    """Takes values to 64 bits, so that a product of small integers does not wrap."""
    if value.dtype.kind in "fc":
        return value.astype(np.result_type(value.dtype, np.float64), copy=False)
    fits = value.dtype.kind == "i" or int(value.max(initial=0)) < 2**63
    return value.astype(np.int64, copy=False) if fits else value
