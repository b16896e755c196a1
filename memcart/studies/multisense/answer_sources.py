"""The two sources of answers in each sense: a system that is prompted, or a table of answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from memcart.corpus.languages import is_known
from memcart.errors import InputError, require
from memcart.formatting import join_some, pluralise, printable
from memcart.studies.context import StudyContext
from memcart.studies.multisense.agreement import RERUN, Sense, build_results, find_source_sense
from memcart.studies.multisense.answers import Answer, EntityNormaliser, LabelNormaliser
from memcart.studies.multisense.options import Options
from memcart.studies.multisense.senses import PARAPHRASE, PromptTask, Rewording, request_rewordings
from memcart.studies.pipeline import StudyResults
from memcart.studies.prompting import PromptedModel, PromptedSystem, find_prompted_system
from memcart.studies.tables import Table

_GOLD = "gold"
_MISSING = "", "na"
_INVALID = "-1"
_PROMPTING_OPTIONS = "model", "outputs", "likeliest", "language", "senses", "reword", "temperature"
_MAX_UNCHANGED_SHARE = 0.2
_SHORTEST_SHARE = 0.15
"""The share of a text's characters below which its rewording counts as truncated.

A Chinese translation of English needs about twice this share.
"""


@dataclass(frozen=True)
class AnswerKey:
    """The answer key for some rows of a table: a normaliser for replies, and any gold answers."""

    normaliser: LabelNormaliser | EntityNormaliser
    gold: list[Answer] | None

    @classmethod
    def read(
        cls, table: Table, column: str | None, rows: list[int], labels: LabelNormaliser | None
    ) -> Self:
        """Read the gold answers of `rows` from `column`. If that is None, the key has none."""
        if column is None:
            return cls(labels or EntityNormaliser([]), None)
        if labels:
            used = replace(table, cells=table.cells[rows], numbers=[table.numbers[n] for n in rows])
            known = dict.fromkeys(labels.labels.values())
            return cls(labels, used.columns(**{column: known})[column].to_list())
        entities = EntityNormaliser.parse(table.columns(**{column: str})[column][rows])
        for row, names in zip(rows, entities.aliases, strict=True):
            require(bool(names), f"{table.where(row)}: the column {column} has no answer.")
        return cls(
            entities,
            [entities.normalise(aliases[0], n) for n, aliases in enumerate(entities.aliases)],
        )

    def sense(self, replies: Sequence[str]) -> Sense:
        """Normalise one reply for each row, and pair the answers with the gold answers."""
        return Sense(
            [self.normaliser.normalise(reply, n) for n, reply in enumerate(replies)], self.gold
        )


@dataclass(frozen=True)
class AnswerTable:
    """Answers read from a table with a column for each sense.

    The name of a derived sense includes that of its source sense, as in `de_from_en`.
    """

    name: str
    senses: dict[str, Sense]

    @classmethod
    def read(cls, table: Table, options: Options) -> Self:
        sources = {
            name: source for name in table.cells.columns if (source := find_source_sense(name))
        }
        require(
            bool(sources),
            f"To ask about the rows of {table.name}, add --instruction. If the table already "
            "contains answers, give its columns names such as en, en_rerun and de_from_en.",
        )
        options.reject_options("a table of answers", [*_PROMPTING_OPTIONS, "subset"])
        table.columns(**dict.fromkeys(sources.values(), str))
        names = [name for name in table.cells.columns if name in {*sources, *sources.values()}]
        golds = {name: _find_gold_column(table, options, sources.get(name, name)) for name in names}
        rows, labels = _select_rows(table, options, *golds.values()), _parse_labels(options)
        keys = {column: AnswerKey.read(table, column, rows, labels) for column in golds.values()}

        def replies(name: str) -> list[str]:
            return ["" if cell.strip() == _INVALID else cell for cell in table.cells[name][rows]]

        senses = {name: keys[golds[name]].sense(replies(name)) for name in names}
        return cls(table.name.rpartition("/")[2], senses)

    def run(self, options: Options, study: StudyContext) -> StudyResults:
        return build_results(self.senses, self.name)


@dataclass(frozen=True)
class PromptedStudy:
    """A task to put to a system, in its original form and in each reworded sense."""

    system: PromptedSystem
    task: PromptTask
    key: AnswerKey
    numbers: list[int]
    """The number of each item's row in FILE."""
    skipped: int
    """The number of rows that were left out because they have no gold answer."""

    @classmethod
    def read(cls, table: Table, instruction: str, options: Options) -> Self:
        options.reject_options("a table of inputs", ["subset"])
        for code in options.language, *(sense for sense in options.senses if sense != PARAPHRASE):
            require(
                is_known(code), f"{printable(code, 30)!r} is not a language code such as de or zh."
            )
        require(
            options.language not in options.senses,
            f"--senses: the task is already in {options.language}. Did you mean {PARAPHRASE}?",
        )
        gold = _find_gold_column(table, options, options.language)
        rows = _select_rows(table, options, gold)
        task = PromptTask.read(instruction, table, rows)
        for part in options.reword:
            require(bool(task.texts([part])), f"--reword {part}: there are no words to reword.")
        key = AnswerKey.read(table, gold, rows, _parse_labels(options))
        require(bool(options.answers) or not options.likeliest, "--likeliest needs --answers.")
        if (system := find_prompted_system(options)) is None:
            raise InputError("--instruction needs a system to prompt. Give --model or --outputs.")
        if isinstance(system, PromptedModel):
            system.check(task.prompts, key.normaliser.words)
        else:
            options.reject_options(
                "--outputs, which has one reply for each prompt", ["temperature"]
            )
        skipped = len(table) - len(_find_rows_with_gold(table, gold))
        return cls(system, task, key, [table.numbers[row] for row in rows], skipped)

    def run(self, options: Options, study: StudyContext) -> StudyResults:
        """Have the system reword the task and answer it in each sense, and compare the answers."""
        tasks, warnings = {options.language: self.task}, []
        if isinstance(self.system, PromptedModel):
            tasks[options.language + RERUN] = self.task
        rewordings = [
            Rewording(self.task, options.language, sense) for sense in dict.fromkeys(options.senses)
        ]
        texts = request_rewordings(self.system, rewordings, options.reword, study)
        for rewording, written in zip(rewordings, texts, strict=True):
            tasks |= {
                rewording.name(part): rewording.task(part, written) for part in options.reword
            }
            warnings += self._list_warnings(rewording, written)
        prompts = [prompt for task in tasks.values() for prompt in task.prompts]
        replies = self.system.answers(
            prompts, self.key.normaliser.words, study, options.temperature
        )
        size = len(self.numbers)
        senses = {
            name: self.key.sense(replies[n * size : (n + 1) * size]) for n, name in enumerate(tasks)
        }
        items = {
            "sense": [name for name in tasks for _ in self.numbers],
            "row": self.numbers * len(tasks),
            "prompt": prompts,
            "reply": replies,
            "answer": [answer for sense in senses.values() for answer in sense.answers],
            "gold": self.key.gold and self.key.gold * len(tasks),
        }
        wordings = {
            "sense": list(tasks),
            "instruction": [task.instruction for task in tasks.values()],
        }
        other_tables = {"replies": pl.DataFrame(items), "instructions": pl.DataFrame(wordings)}
        if self.skipped:
            warnings.append(f"Skipped {pluralise(self.skipped, 'row')} without a gold answer.")
        results = build_results(senses, self.system.name)
        return replace(
            results,
            other_tables={**results.other_tables, **other_tables},
            warnings=[*results.warnings, *warnings],
        )

    def _list_warnings(self, rewording: Rewording, written: Mapping[str, str]) -> list[str]:
        """Return warnings about one rewording.

        A poor rewording lowers consistency, and an unchanged copy raises it.
        """
        name, normaliser, problems = rewording.name("both"), self.key.normaliser, []
        if lost := rewording.find_lost_slots(written):
            problems.append(
                f"dropped the placeholder for {join_some(lost)} from the instruction, so it was "
                "added back at the end of its line"
            )
        if isinstance(normaliser, LabelNormaliser):
            kept = normaliser.find_labels(rewording.task("instruction", written).instruction)
            if gone := sorted(normaliser.find_labels(self.task.instruction) - kept):
                problems.append(
                    f"wrote an instruction with no --answers word for {join_some(gone)}"
                )
        copies = sum(" ".join(text.split()) == new for text, new in written.items())
        if copies > _MAX_UNCHANGED_SHARE * len(written):
            problems.append(f"copied {copies:,} of the {len(written):,} texts unchanged")
        if stubs := sum(len(new) < _SHORTEST_SHARE * len(text) for text, new in written.items()):
            problems.append(f"shortened {pluralise(stubs, 'text')} to almost nothing")
        return [
            f"For {name}, the system {problem}. See replies.csv for the prompts."
            for problem in problems
        ]


def _parse_labels(options: Options) -> LabelNormaliser | None:
    return LabelNormaliser.parse(options.answers) if options.answers else None


def _find_gold_column(table: Table, options: Options, source: str) -> str | None:
    """Return the name of the column with the gold answers for a source sense, if there is one."""
    return options.gold or next(filter(table.has, [f"{_GOLD}_{source}", _GOLD]), None)


def _find_rows_with_gold(table: Table, *golds: str | None) -> list[int]:
    """Return the indices of the rows that have an answer in each of the given gold columns."""
    columns = [table.columns(**{gold: str})[gold] for gold in set(golds) if gold]
    return [
        n for n in range(len(table)) if all(cells[n].strip() not in _MISSING for cells in columns)
    ]


def _select_rows(table: Table, options: Options, *golds: str | None) -> list[int]:
    """Return the rows to use: those with gold answers, reduced to --sample if it is given."""
    rows = _find_rows_with_gold(table, *golds)
    require(bool(rows), f"No row of {table.name} has a gold answer. Check --gold.")
    return [rows[index] for index in options.sample_rows(len(rows))]
