"""The preparation for training: the vocabulary, token ids, a smoke test and the splits."""

import uuid
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from memcart.ensemble.background import background_dataset
from memcart.ensemble.folder import PairFolder
from memcart.ensemble.identity import Identity
from memcart.ensemble.intake import Plan
from memcart.ensemble.splits import split
from memcart.errors import DivergedError, InputError, require
from memcart.execution.dataset import Dataset, Vocabulary, learn_vocabulary, tokenise
from memcart.execution.display import Display
from memcart.execution.fitting import describe_emulation
from memcart.execution.scheduler import Scheduler
from memcart.execution.scoring import score_as_it_is
from memcart.execution.training import try_recipe
from memcart.models.backend import Backend, Device, Hardware, Precision, Pretrained, Texts
from memcart.storage.location import Location


def prepare(
    plan: Plan, scheduler: Scheduler, display: Display
) -> tuple[Identity, dict[str, Dataset]]:
    """Create any missing vocabularies and token ids, and return the run's identity and datasets.

    A new run claims the folder only after its recipe has passed the smoke test.
    """
    vocabularies, datasets = prepare_datasets(plan, scheduler, display)
    identity = plan.resumed or plan.folder.claim(
        Identity(
            id=uuid.uuid4().hex,
            design=plan.design,
            preset_recipes=plan.preset_recipes,
            vocabularies=vocabularies,
            precision=_prove(plan, datasets, scheduler, display),
        )
    )
    return identity, datasets


def prepare_datasets(
    plan: Plan, scheduler: Scheduler, display: Display
) -> tuple[dict[str, Vocabulary], dict[str, Dataset]]:
    """Learn the vocabularies and tokenise the corpora, skipping what is already stored."""
    folders = {pair.langs: pair for pair in plan.folder.pairs(plan.design)}
    vocabularies = _vocabularies(plan, folders, scheduler, display)
    require(
        not plan.settings.tokens or all(v.has_spans for v in vocabularies.values()),
        f"--tokens needs a tokeniser with `spans`, which that of {plan.design.backend} lacks.",
    )
    datasets, works = {}, {}
    for langs, pair in folders.items():
        datasets[langs] = pair.dataset(plan.backends[langs], vocabularies[langs].files)
        texts = {langs: (pair.corpus, datasets[langs])}
        if langs in plan.design.backgrounds:
            texts[f"{langs} background"] = (
                pair.background,
                background_dataset(pair, datasets[langs]),
            )
        for name, (text, dataset) in texts.items():
            if not dataset.tokens.holds_table():
                works[name] = partial(_tokenise, text, dataset)
    scheduler.gather("Tokenising", works)
    return vocabularies, datasets


def prepare_splits(
    pairs: Sequence[PairFolder], models: Mapping[str, int], scheduler: Scheduler
) -> None:
    """Write the missing split files for the rounds that these numbers of models need."""
    works = {}
    for pair in pairs:
        rounds = range(models[pair.langs] // 2)
        if missing := [round_ for round_ in rounds if not pair.split(round_).holds_table()]:
            works[pair.langs] = partial(_write_splits, pair, missing)
    scheduler.gather("Splitting", works)


def score_untuned(
    pairs: Sequence[PairFolder],
    identity: Identity,
    datasets: Mapping[str, Dataset],
    scheduler: Scheduler,
) -> None:
    """Score the corpora with the pretrained model before fine-tuning, where there is one."""
    works = {}
    for pair in (pair for pair in pairs if identity.vocabularies[pair.langs].has_untuned):
        dataset = datasets[pair.langs]
        for rows, file in zip(
            pair.shards, pair.untuned_scores(dataset.tokeniser.name), strict=True
        ):
            if not scheduler.patiently(file.holds_table):
                works[f"{pair.langs}: {file.name}"] = partial(score_as_it_is, dataset, rows, file)
    scheduler.gather("Scoring with the untuned model", works, uses_model=True)


def _vocabularies(
    plan: Plan, folders: dict[str, PairFolder], scheduler: Scheduler, display: Display
) -> dict[str, Vocabulary]:
    fixed = plan.resumed.vocabularies if plan.resumed else {}
    is_pretrained = any(isinstance(backend, Pretrained) for backend in plan.backends.values())
    learnt: dict[str, Vocabulary] = scheduler.gather(
        "Fetching the model" if is_pretrained else "Learning the vocabulary",
        {
            langs: partial(_learn_vocabulary, plan.backends[langs], folder)
            for langs, folder in folders.items()
            if langs not in fixed or not fixed[langs].files.is_whole(folder.vocabularies)
        },
    )
    for langs, vocabulary in learnt.items():
        require(
            fixed.get(langs, vocabulary).files == vocabulary.files,
            f"{folders[langs].vocabularies} has lost the run's vocabulary, and learning it again "
            "gave another one. Restore it, or choose a new --out.",
        )
        for note in vocabulary.notes:
            display.say(f"{langs}: {note}")
    return learnt | fixed


def _prove(
    plan: Plan, datasets: dict[str, Dataset], scheduler: Scheduler, display: Display
) -> Precision:
    """Smoke-test the recipe on the workers, and return the precision to train in.

    Unless the user has set the precision, the workers' hardware decides it.
    """
    wanted = plan.settings.fixed_precision
    trials = {langs: partial(_trial, dataset, wanted) for langs, dataset in datasets.items()}
    try:
        devices: list[Device] = [*scheduler.gather("Trying the recipe", trials, True).values()]
    except DivergedError as error:
        raise InputError(
            f"The recipe diverges at once ({error}). Lower training.learning_rate."
        ) from None
    fastest = {device.fastest_precision for device in devices}
    precision = wanted or (devices[0].fastest_precision if len(fastest) == 1 else "fp32")
    display.say(f"The recipe works. Training on {devices[0].name} in {precision}.")
    if any(precision not in device.precisions for device in devices):
        display.warn(describe_emulation(precision))
    if scheduler.per_model.gpus and not all(device.is_gpu for device in devices):
        display.warn("Ray grants a GPU, but the workers' torch cannot use it and takes the CPU.")
    return precision


def _learn_vocabulary(backend: Backend, folder: PairFolder, _: Hardware) -> Vocabulary:
    text = folder.corpus.read_table()
    if folder.langs in folder.design.backgrounds:
        background = folder.background.read_table()
        text = pa.concat_tables([text.select(background.column_names), background])
    return learn_vocabulary(
        backend, Texts(text, folder.languages.to_languages()), folder.vocabularies
    )


def _tokenise(text: Location, dataset: Dataset, _: Hardware) -> None:
    tokenise(text, dataset)


def _trial(dataset: Dataset, precision: Precision | None, hardware: Hardware) -> Device:
    device = dataset.backend.device(hardware)
    try_recipe(dataset, precision or device.fastest_precision, hardware)
    return device


def _write_splits(folder: PairFolder, rounds: list[int], _: Hardware) -> None:
    corpus = folder.corpus.read_table()
    for round_ in rounds:
        folder.split(round_).write_table(split(corpus, folder.design, round_))
