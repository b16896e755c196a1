"""The language of PCFG SET: its functions, its interpreter and a generator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from string import ascii_uppercase
from typing import NamedTuple, NoReturn

from memcart.errors import InputError, require
from memcart.formatting import printable

Symbols = list[str]
Pair = tuple[str, str]

UNARY: dict[str, Callable[[Symbols], Symbols]] = {
    "copy": lambda x: x,
    "reverse": lambda x: x[::-1],
    "shift": lambda x: x[1:] + x[:1],
    "echo": lambda x: x + x[-1:],
    "swap_first_last": lambda x: x[-1:] + x[1:-1] + x[:1] if x[1:] else x,
    "repeat": lambda x: x + x,
}
BINARY: dict[str, Callable[[Symbols, Symbols], Symbols]] = {
    "append": lambda x, y: x + y,
    "prepend": lambda x, y: y + x,
    "remove_first": lambda x, y: y,
    "remove_second": lambda x, y: x,
}
FUNCTIONS: Mapping[str, Callable[..., Symbols]] = {**UNARY, **BINARY}
SYMBOLS = [f"{letter}{number}" for number in range(1, 21) for letter in ascii_uppercase]

TWINS = {name: f"{name}_twin" for name in ("swap_first_last", "repeat", "append", "remove_second")}
"""The synonyms that the substitutivity test introduces, by function."""
HELD_OUT = {
    ("swap_first_last", "repeat"),
    ("append", "remove_second"),
    ("repeat", "remove_second"),
    ("append", "swap_first_last"),
}
"""The pairs of adjacent functions that the systematicity test leaves out of training."""
EXCEPTIONS = {
    ("reverse", "echo"): ("echo", "copy"),
    ("prepend", "remove_first"): ("remove_second", "append"),
    ("echo", "remove_first"): ("copy", "append"),
    ("prepend", "reverse"): ("remove_second", "echo"),
}
"""The pairs of adjacent functions that are exceptions, each with the pair that it means instead."""

_NAMES = {name: name for name in FUNCTIONS} | {twin: name for name, twin in TWINS.items()}
_RESERVED = {*_NAMES, ","}
_MOST_FUNCTIONS = 200
_MOST_MISSES = 20_000


class Call(NamedTuple):
    """A node of a parse tree: a function and its arguments."""

    function: str
    arguments: tuple["Call | str", ...]
    """The arguments, each of which is another call or a string of space-separated symbols."""

    def __str__(self) -> str:
        return f"{self.function} {' , '.join(map(str, self.arguments))}"

    def value(self) -> Symbols:
        """Evaluate the call, and return the resulting symbols."""
        values = (
            argument.split() if isinstance(argument, str) else argument.value()
            for argument in self.arguments
        )
        return FUNCTIONS[_NAMES[self.function]](*values)


def parse(source: str) -> Call:
    """Parse an input into a tree, or raise an `InputError` if it is not in the language."""
    waiting = source.split()[::-1]

    def reject(fault: str) -> NoReturn:
        raise InputError(f"{printable(source, 60)!r} is not a valid PCFG SET input: {fault}.")

    def constituent() -> Call | str:
        if waiting and waiting[-1] in _NAMES:
            function, first = waiting.pop(), constituent()
            if _NAMES[function] in UNARY:
                return Call(function, (first,))
            if not waiting or waiting.pop() != ",":
                reject(f"{function} needs a comma between its arguments")
            return Call(function, (first, constituent()))
        symbols = []
        while waiting and waiting[-1] not in _RESERVED:
            symbols.append(waiting.pop())
        return " ".join(symbols) or reject("a string is missing")

    if count_functions(source) > _MOST_FUNCTIONS:
        reject("it has too many functions")
    tree = constituent()
    if isinstance(tree, str):
        reject("it must start with a function")
    if waiting:
        reject("there is extra text after its last argument")
    return tree


def interpret(source: str) -> str:
    """Return the correct output for an input."""
    return " ".join(parse(source).value())


def is_string(text: str) -> bool:
    """Tell whether `text` has at least one symbol, and no functions or commas."""
    words = text.split()
    return bool(words) and _RESERVED.isdisjoint(words)


def copy_symbols(source: str) -> str:
    """Return the output of a baseline that copies the input's symbols and skips its functions."""
    return " ".join(word for word in source.split() if word not in _RESERVED)


def count_functions(source: str) -> int:
    return sum(word in _NAMES for word in source.split())


def list_adjacent_pairs(source: str) -> list[Pair]:
    return list(pairwise(source.split()))


def rename_functions(source: str, names: Mapping[str, str]) -> str:
    return " ".join(names.get(word, word) for word in source.split())


def exceptional_meaning(source: str) -> str:
    """Return an input's output when the pairs in `EXCEPTIONS` have their exceptional meaning."""
    words = source.split()
    for index, pair in enumerate(list_adjacent_pairs(source)):
        words[index : index + 2] = EXCEPTIONS.get(pair, words[index : index + 2])
    return interpret(" ".join(words))


@dataclass(frozen=True)
class InputGenerator:
    """A generator of random inputs of the language."""

    symbols: Sequence[str]
    longest: int
    """The maximum number of symbols in an input's output."""
    random: Random

    def inputs(
        self, count: int, functions: range, wanted: Callable[[str], bool] = lambda source: True
    ) -> list[str]:
        """Generate `count` distinct inputs that `wanted` accepts.

        The number of functions in each candidate is drawn from `functions`.
        """
        found: dict[str, None] = {}
        candidates, misses = self._candidates(functions), 0
        while len(found) < count:
            source = next(candidates)
            misses = 0 if source and source not in found and wanted(source) else misses + 1
            require(
                misses < _MOST_MISSES,
                f"Cannot generate {count:,} distinct inputs. Raise --symbols or --longest.",
            )
            if not misses:
                found[source] = None
        return list(found)

    def string(self) -> str:
        """Generate a string of two to five symbols."""
        return " ".join(self.random.choices(self.symbols, k=self.random.randint(2, 5)))

    def generate_call(self, function: str, within: int = 0) -> Call:
        """Generate a call of `function` that has `within` further functions in its arguments."""
        left = self.random.randint(0, within)
        shares = [within] if _NAMES[function] in UNARY else [left, within - left]
        return Call(function, tuple(self._tree(n) if n else self.string() for n in shares))

    def _tree(self, functions: int) -> Call:
        return self.generate_call(self.random.choice([*FUNCTIONS]), functions - 1)

    def _candidates(self, functions: range) -> Iterator[str]:
        """Yield random inputs without end, and an empty string for any whose output is too long."""
        while True:
            tree = self._tree(self.random.choice(functions))
            yield str(tree) if len(tree.value()) <= self.longest else ""
