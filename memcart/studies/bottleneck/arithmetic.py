"""The arithmetic task: sums and differences with an ambiguous 0.

A 0 in the root's right subtree stands for the expression's leftmost number. An expression is an
exception if its label differs from its value in ordinary arithmetic.
"""

from itertools import product

import numpy as np

from memcart.errors import InputError
from memcart.formatting import printable
from memcart.studies.bottleneck.trees import Example, Node, Tree
from memcart.studies.tables import Table

NUMBERS = [str(number) for number in range(-10, 11)]

_SIGNS = {"+": 1, "-": -1}
_TRAINED, _RANKED = 2000, 1000
"""The numbers of training and ranked expressions generated for each length of three or more."""


def parse(expression: str) -> Tree | None:
    """Parse a fully bracketed expression into a tree, or return None if it is malformed."""
    tree: list[Node] = []
    pending: list[str] = []
    for token in expression.replace("(", " ( ").replace(")", " ) ").split():
        match token, pending[-4:]:
            case ")", ["(", "value", "+" | "-" as operator, "value"]:
                tree.append(Node(operator, is_leaf=False))
                pending[-4:] = ["value"]
            case "(" | "+" | "-", _:
                pending.append(token)
            case _ if token in NUMBERS:
                tree.append(Node(token, is_leaf=True))
                pending.append("value")
            case _:
                return None
    return tree if pending == ["value"] else None


def values(tree: Tree) -> tuple[int, int]:
    """Return the tree's value in ordinary arithmetic, and its value with the ambiguous 0."""
    stack: list[tuple[int, int]] = []
    for position, node in enumerate(tree, 1):
        if node.is_leaf:
            stack.append((int(node.word), int(node.word) or int(tree[0].word)))
            continue
        sign, right, left = _SIGNS[node.word], stack.pop(), stack.pop()
        is_root = position == len(tree)
        stack.append((left[0] + sign * right[0], left[0 if is_root else 1] + sign * right[1]))
    return stack[0]


def build_example(
    line: int, expression: str, value: float | None = None, where: str = ""
) -> Example:
    """Build an example whose label is `value`, or by default its value with the ambiguous 0."""
    if (tree := parse(expression)) is None:
        raise InputError(
            f"{where}: expected the numbers -10 to 10, with spaces around each + and - and "
            f"brackets around each step, as in ( 2 - ( -3 + 1 ) ), not "
            f"{printable(expression, 60)!r}."
        )
    ordinary, ambiguous = values(tree)
    root = tree[-1]._replace(label=ambiguous if value is None else value)
    return Example(line, expression, [*tree[:-1], root], ordinary, root.label != ordinary)


def read_expressions(table: Table) -> list[Example]:
    """Read the examples in the table's `expression` column.

    An optional column `value` overrides the labels that the rule for 0 would give, so that users
    can try other kinds of exception.
    """
    texts = table.columns(expression=str)["expression"]
    labels = table.columns(value=float)["value"] if table.has("value") else [None] * len(table)
    return [
        build_example(table.numbers[row], text, value, table.where(row))
        for row, (text, value) in enumerate(zip(texts, labels, strict=True))
    ]


def generate(longest: int, random: np.random.Generator) -> tuple[list[Example], list[Example]]:
    """Generate training examples and examples to rank, with at most `longest` numbers each.

    All examples are distinct. The training examples include every expression of one or two numbers.
    """
    trained = NUMBERS + [f"( {' '.join(tokens)} )" for tokens in product(NUMBERS, _SIGNS, NUMBERS)]
    ranked: list[str] = []
    for length in range(3, longest + 1):
        distinct: dict[str, None] = {}
        while len(distinct) < _TRAINED + _RANKED:
            distinct[_draw_expression(length, random)] = None
        trained += list(distinct)[:_TRAINED]
        ranked += list(distinct)[_TRAINED:]
    examples = [build_example(line, text) for line, text in enumerate(trained + ranked, 1)]
    return examples[: len(trained)], examples[len(trained) :]


def _draw_expression(length: int, random: np.random.Generator) -> str:
    """Draw a random expression with `length` numbers."""
    if length == 1:
        return NUMBERS[random.integers(len(NUMBERS))]
    left, operator = int(random.integers(1, length)), "+-"[random.integers(2)]
    return (
        f"( {_draw_expression(left, random)} {operator} {_draw_expression(length - left, random)} )"
    )
