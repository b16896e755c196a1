"""The language of PCFG SET: its functions, its interpreter and a generator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from string import ascii_uppercase
from typing import NamedTuple, NoReturn

from memcart.errors import InputError, require
from memcart.wording import printable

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
HELD_OUT = {
    ("swap_first_last", "repeat"),
    ("append", "remove_second"),
    ("repeat", "remove_second"),
    ("append", "swap_first_last"),
}
EXCEPTIONS = {
    ("reverse", "echo"): ("echo", "copy"),
    ("prepend", "remove_first"): ("remove_second", "append"),
    ("echo", "remove_first"): ("copy", "append"),
    ("prepend", "reverse"): ("remove_second", "echo"),
}

_NAMES = {name: name for name in FUNCTIONS} | {twin: name for name, twin in TWINS.items()}
_RESERVED = {*_NAMES, ","}
_MOST_FUNCTIONS = 200
_MOST_MISSES = 20_000


class Call(NamedTuple):
    function: str
    arguments: tuple["Call | str", ...]
    """A text is a string of symbols."""

    def __str__(self) -> str:
        return f"{self.function} {' , '.join(map(str, self.arguments))}"

    def value(self) -> Symbols:
        values = (own.split() if isinstance(own, str) else own.value() for own in self.arguments)
        return FUNCTIONS[_NAMES[self.function]](*values)


def parse(source: str) -> Call:
    waiting = source.split()[::-1]

    def refuse(fault: str) -> NoReturn:
        raise InputError(f"{printable(source, 60)!r} is no input of the language: {fault}.")

    def constituent() -> Call | str:
        if waiting and waiting[-1] in _NAMES:
            function, first = waiting.pop(), constituent()
            if _NAMES[function] in UNARY:
                return Call(function, (first,))
            if not waiting or waiting.pop() != ",":
                refuse(f"{function} lacks a comma")
            return Call(function, (first, constituent()))
        symbols = []
        while waiting and waiting[-1] not in _RESERVED:
            symbols.append(waiting.pop())
        return " ".join(symbols) or refuse("a string is missing")

    if count_functions(source) > _MOST_FUNCTIONS:
        refuse("it has too many functions")
    tree = constituent()
    if isinstance(tree, str):
        refuse("it must start with a function")
    if waiting:
        refuse("it goes on after its last argument")
    return tree


def interpret(source: str) -> str:
    return " ".join(parse(source).value())


def is_string(text: str) -> bool:
    words = text.split()
    return bool(words) and _RESERVED.isdisjoint(words)


def symbols_of(source: str) -> str:
    """What a system would write that copies, and passes over the functions."""
    return " ".join(word for word in source.split() if word not in _RESERVED)


def count_functions(source: str) -> int:
    return sum(word in _NAMES for word in source.split())


def adjacent(source: str) -> list[Pair]:
    return list(pairwise(source.split()))


def renamed(source: str, names: Mapping[str, str]) -> str:
    return " ".join(names.get(word, word) for word in source.split())


def exceptional_meaning(source: str) -> str:
    """Of an input with one of the `EXCEPTIONS`."""
    words = source.split()
    for place, pair in enumerate(adjacent(source)):
        words[place : place + 2] = EXCEPTIONS.get(pair, words[place : place + 2])
    return interpret(" ".join(words))


@dataclass(frozen=True)
class Generator:
    symbols: Sequence[str]
    longest: int
    """Of the meanings, in symbols."""
    random: Random

    def inputs(
        self, count: int, functions: range, wanted: Callable[[str], bool] = lambda source: True
    ) -> list[str]:
        """Distinct ones."""
        found: dict[str, None] = {}
        candidates, misses = self._candidates(functions), 0
        while len(found) < count:
            source = next(candidates)
            misses = 0 if source and source not in found and wanted(source) else misses + 1
            require(
                misses < _MOST_MISSES,
                f"There are too few distinct inputs for {count:,}. Raise --symbols or --longest.",
            )
            if not misses:
                found[source] = None
        return list(found)

    def string(self) -> str:
        return " ".join(self.random.choices(self.symbols, k=self.random.randint(2, 5)))

    def applied(self, function: str, within: int = 0) -> Call:
        """With `within` further functions in its arguments."""
        left = self.random.randint(0, within)
        shares = [within] if _NAMES[function] in UNARY else [left, within - left]
        return Call(function, tuple(self._tree(n) if n else self.string() for n in shares))

    def _tree(self, functions: int) -> Call:
        return self.applied(self.random.choice([*FUNCTIONS]), functions - 1)

    def _candidates(self, functions: range) -> Iterator[str]:
        """One that is too long is empty."""
        while True:
            tree = self._tree(self.random.choice(functions))
            yield str(tree) if len(tree.value()) <= self.longest else ""
