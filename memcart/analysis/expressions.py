"""Expressions such as `cm > 0.3 and gs < 0.1`, which are parsed but never run as Python."""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import polars as pl

from memcart.errors import InputError, require
from memcart.formatting import printable
from memcart.maps.table import FEATURE_PREFIX

HIDDEN = "^"
"""The prefix of internal columns, which expressions cannot use. No map has such a column."""

_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: (left / right).fill_nan(None),
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "abs": pl.Expr.abs,
    "len": lambda text: text.str.len_chars().cast(pl.Int64),
    "lower": lambda text: text.str.to_lowercase(),
    "number": lambda text: (
        text.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)
    ),
}
_HELP = (
    "It can hold columns, comparisons, and, or, not, in, + - * / and "
    f'{", ".join(_FUNCTIONS)}, matches(COLUMN, "PATTERN").'
)

_MOST_CHARACTERS, _MOST_OPERATORS, _MOST_TERMS = 200_000, 500, 2000
_TOO_LONG = (
    f"this is too long. It can have {_MOST_OPERATORS} operators. "
    "To choose among many values, write NAME in [...], or give line numbers with --lines."
)


def evaluate(text: str, table: pl.DataFrame, flag: str) -> pl.Series:
    """Evaluate the expression `text` for each row. Error messages name the option `flag`."""
    context = f"{flag} {printable(text, 80)}"
    try:
        require(len(text) <= _MOST_CHARACTERS, _TOO_LONG)
        expression = _Translator(table.schema, text.strip()).translate()
        return table.select("line", expression.alias("value"))["value"]
    except InputError as error:
        raise InputError(f"{context}: {error}") from None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise InputError(f"{context}: this is not an expression. {_HELP}") from None
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{context}: {str(error).splitlines()[0]}. {_HELP}") from None


def require_pattern(pattern: str, what: str) -> None:
    """Raise an input error unless Polars, which matches in linear time, accepts the pattern."""
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError as error:
        causes = re.findall(r"(?m)^error: (.*)|(exceeds size limit)", str(error))
        cause = "".join(causes[-1]) if causes else str(error).splitlines()[0]
        raise InputError(
            f"{what} {printable(pattern, 80)} is not a valid regular expression: {cause}."
        ) from None


class _Translator:
    """A translator from a Python syntax tree to a Polars expression."""

    def __init__(self, schema: pl.Schema, text: str) -> None:
        self._schema, self._text = schema, text
        self._operators = self._terms = 0
        """The numbers of operators and terms so far, as Polars sees them.

        The middle of a chained comparison counts twice.
        """

    def translate(self) -> pl.Expr:
        with warnings.catch_warnings(action="ignore"):  # Python warns of a pattern's backslashes.
            return self.of(ast.parse(self._text, mode="eval").body)

    def of(self, node: ast.expr) -> pl.Expr:
        self._count(terms=1)
        match node:
            case ast.Constant(int() | float() | str() as value):
                return pl.lit(value)
            case ast.Name(name) | ast.Call(ast.Name("column"), [ast.Constant(str(name))], []):
                return self._column(name)
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self.of(argument))
            case ast.Call(ast.Name("matches"), [text, ast.Constant(str()) as pattern], []):
                return self._match(text, pattern)
            case ast.UnaryOp(ast.Not(), operand):
                return ~self.of(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return -1 * self.of(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return self._apply(sign, self.of(left), self.of(right))
            case ast.BoolOp(sign, values):
                return reduce(partial(self._apply, sign), map(self.of, values))
            case ast.Compare(first, signs, others):
                return pl.all_horizontal(map(self._comparison, [first, *others], signs, others))
        raise _refusal(node)

    def _column(self, name: str) -> pl.Expr:
        """Return a column as a boolean, as text, or as a number that cannot overflow or be NaN."""
        known = [column for column in self._schema if not column.startswith(HIDDEN)]
        listed = ", ".join(printable(column, 30) for column in known)
        require(name in known, f"there is no column {name}. There are {listed}.")
        require(
            FEATURE_PREFIX + name not in known,
            f"both your corpus and memcart's features have a column {name}. Write input_{name} "
            f'for yours, or column("{FEATURE_PREFIX}{name}") for the feature.',
        )
        column, kind = pl.nth(self._schema.names().index(name)), self._schema[name]
        if kind.is_integer():
            return column.cast(pl.Int128)
        if kind.is_numeric():
            return column.cast(pl.Float64).fill_nan(None)
        return column if kind == pl.Boolean else column.cast(pl.String)

    def _match(self, text: ast.expr, quoted: ast.expr) -> pl.Expr:
        """Translate `matches(text, "pattern")`.

        The pattern is read as a raw string, since Python would turn a word boundary into a
        backspace, which silently matches nothing.
        """
        written = str(ast.get_source_segment(self._text, quoted))
        pattern = ast.literal_eval("r" + written.lstrip("rRuU"))
        require_pattern(pattern, "the pattern")
        self._count(operators=1)
        return self.of(text).str.contains(pattern)

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> pl.Expr:
        match sign, right:
            case ast.NotIn(), _:
                return ~self._comparison(left, ast.In(), right)
            case ast.In(), ast.List(items) | ast.Tuple(items) if items:
                return self._membership(left, items)
            # This is a tuple of one item, written without its comma.
            case ast.In(), ast.Constant():
                return self.of(left) == self.of(right)
            case ast.In(), _:
                return self.of(right).str.contains(self.of(left), literal=True)
            case ast.Is(), ast.Constant(None):
                return self.of(left).is_null()
            case ast.IsNot(), ast.Constant(None):
                return self.of(left).is_not_null()
        if type(sign) not in _OPERATORS:
            raise _refusal(ast.Compare(left, [sign], [right]))
        return self._apply(sign, self.of(left), self.of(right))

    def _membership(self, left: ast.expr, items: list[ast.expr]) -> pl.Expr:
        """Translate `left in [...]`.

        Constants are looked up in a set, because comparing with each would need a column for each.
        """
        value = self.of(left)
        kind = self._schema.to_frame(eager=False).select(value).collect_schema().dtypes()[0]
        with suppress(ValueError):  # An item is not a constant.
            constants = [ast.literal_eval(item) for item in items]
            types = {type(constant) for constant in constants}
            if (kind == pl.String and types == {str}) or (kind.is_integer() and types == {int}):
                return value.is_in(pl.Series(constants, dtype=kind, strict=False).implode())
            if kind.is_numeric() and types <= {int, float}:
                return value.cast(pl.Float64).is_in([float(number) for number in constants])
        return pl.any_horizontal(self._comparison(left, ast.Eq(), item) for item in items)

    def _apply(self, sign: ast.AST, left: pl.Expr, right: pl.Expr) -> pl.Expr:
        self._count(operators=1)
        result: pl.Expr = _OPERATORS[type(sign)](left, right)
        return result

    def _count(self, operators: int = 0, terms: int = 0) -> None:
        self._operators += operators
        self._terms += terms
        require(self._operators <= _MOST_OPERATORS and self._terms <= _MOST_TERMS, _TOO_LONG)


def _refusal(node: ast.expr) -> InputError:
    return InputError(f"{printable(ast.unparse(node), 40)} is not understood. {_HELP}")
