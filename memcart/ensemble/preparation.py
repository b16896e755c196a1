"""The first stage of a run, which reads the corpora, checks the request, tokenises and splits."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

import pyarrow as pa

from memcart.config import Request, Settings, validate
from memcart.corpus.files import MOST_CHARACTERS
from memcart.corpus.halves import require_splittable, split_corpus
from memcart.corpus.loading import open_corpora
from memcart.corpus.revision import limit_tokens
from memcart.corpus.table import SPLIT_VERSION, Corpus, describe_set_aside
from memcart.ensemble.background import background_dataset
from memcart.errors import DivergedError, InputError, require
from memcart.formatting import pluralise
from memcart.hashing import file_sha256
from memcart.jobs.job import FunctionJob, ModelFunctionJob, ResourceRequest
from memcart.jobs.resumable import describe_emulation
from memcart.jobs.runner import Runner, Task
from memcart.modelling.dataset import Dataset, Vocabulary, learn_vocabulary, tokenise
from memcart.modelling.scoring import ScoringJob
from memcart.modelling.training import try_recipe
from memcart.models.auto import AUTO, Continuation, plan_continuation
from memcart.models.backend import Backend, Device, LimitedBackend, Precision, Pretrained, Texts
from memcart.models.pretrained.recipe import SLOT, describe_tuning, split_template
from memcart.models.registry import BackendKind, find_backend
from memcart.progress import Display
from memcart.results.identity import Design, Identity, Pilot
from memcart.results.run_folder import MapFolder, RunFolder
from memcart.storage.location import Location, open_bundle
from memcart.storage.outputs import find_output_folder
from memcart.tracking.mlflow_store import find_tracking_uri


@dataclass(frozen=True)
class Plan:
    """A request that has passed every check."""

    settings: Settings
    folder: RunFolder
    design: Design
    preset_recipes: dict[str, dict[str, Any]]
    backends: dict[str, Backend]
    """The backend for each language pair, since each may have its own recipe."""
    resumed: Identity | None
    """The stored identity, if the folder already holds this run."""
    resources: ResourceRequest
    """The resources that each model requests."""
    extra_columns: dict[str, Location] = field(default_factory=dict)
    """The file of extra columns for each language pair. It is not part of the run's identity."""


def ingest(request: Request, display: Display) -> Plan:
    """Validate the request, copy its corpora into the run folder, and return the plan."""
    with open_plan(request, display) as (plan, corpora), plan.folder.location.writing():
        plan.folder.repair_identity()
        for langs, corpus in corpora.items():
            pair = plan.folder.pair(langs, plan.design)
            require(
                corpus.facts == plan.design.corpora[langs] or pair.corpus.holds_table(),
                f"{pair.corpus} is missing or damaged, and reading the corpus again sets aside "
                "other pairs. Restore it, or choose a new --out.",
            )
            files = {pair.corpus: corpus.file}
            if corpus.background:
                files[pair.background] = corpus.background.file
            if corpus.extra_columns:
                plan.extra_columns[langs] = pair.extra_columns(file_sha256(corpus.extra_columns))
                files[plan.extra_columns[langs]] = corpus.extra_columns
            for place, file in files.items():
                if not place.holds_table():
                    place.upload(file, checksum=True)
    return plan


@contextmanager
def open_plan(request: Request, display: Display) -> Iterator[tuple[Plan, dict[str, Corpus]]]:
    """Read the corpora and validate the request, then yield the plan and the corpora.

    Nothing is written to the run folder. The corpora's files exist only during the block.
    """
    settings = request.settings
    folder = RunFolder(find_output_folder(settings.out))
    resumed = folder.identity()
    kind = find_backend(settings.backend)
    if resumed:
        resumed.require_backend(settings.backend, folder)
    preset = settings.preset or (resumed.design.preset if resumed else kind.default_preset)
    split_version = resumed.design.split_version if resumed else SPLIT_VERSION
    recipe_type = type(kind.example_recipe)
    reading = choose_reading_settings(request, resumed)
    with open_corpora(reading, display.say, split_version) as corpora:
        stored = resumed.preset_recipes if resumed and resumed.design.preset == preset else {}
        if is_pretrained(settings):
            # The limits depend on the prompt, and the preset on the number of pairs that are left.
            example = validate(recipe_type, request.recipe_changes, asdict(kind.example_recipe))
            corpora = apply_token_limits(corpora, kind.build(example), folder, resumed)
        preset_recipes = {
            langs: stored[langs] if langs in stored else _resolve_preset(kind, preset, corpus)
            for langs, corpus in corpora.items()
        }
        recipes = {
            langs: validate(recipe_type, request.recipe_changes, unchanged)
            for langs, unchanged in preset_recipes.items()
        }
        for langs, corpus in corpora.items():
            if not resumed:
                require_splittable(corpus, settings.group_by)
            _describe_corpus(langs, corpus, display)
            if is_pretrained(settings):
                tuning = describe_tuning(recipes[langs].training, _count_pairs(corpus))
                display.say(f"{langs}: {tuning}")
        design = Design(
            corpora={langs: corpus.facts for langs, corpus in corpora.items()},
            backgrounds={k: c.background.facts for k, c in corpora.items() if c.background},
            backend=settings.backend,
            preset=preset,
            recipes={langs: asdict(recipe) for langs, recipe in recipes.items()},
            seed=settings.seed,
            group_by=settings.group_by,
            split_version=split_version,
            max_characters=reading.character_limit,
            shard_size=settings.shard_size,
            named={k: str(c.source.langs) for k, c in corpora.items() if k != str(c.source.langs)},
        )
        if resumed:
            # Settings that were added after the run started take their default values.
            earlier_recipes = {
                k: asdict(validate(recipe_type, {}, r)) for k, r in resumed.design.recipes.items()
            }
            completed = replace(resumed, design=replace(resumed.design, recipes=earlier_recipes))
            completed.require_same(design, settings.precision, folder)
            design = completed.design
        else:
            has_pilot = preset == AUTO and not request.recipe_changes
            design = replace(
                design,
                continuations=_plan_continuations(corpora, recipes) if kind.uses_bases else {},
                pilots={langs: Pilot() for langs in corpora if has_pilot},
            )
            folder.require_vacant(design, not find_tracking_uri(settings.tracking_uri))
        backends = {langs: kind.build(recipe) for langs, recipe in recipes.items()}
        share = max(map(kind.gpu_share, recipes.values()))
        resources = replace(settings.resources, gpu_share=share)
        yield Plan(settings, folder, design, preset_recipes, backends, resumed, resources), corpora


def _resolve_preset(kind: BackendKind, preset: str, corpus: Corpus) -> dict[str, Any]:
    text_bytes = sum(part.count_text_bytes() for part in (corpus, corpus.background) if part)
    return asdict(kind.fit_to_corpus(kind.preset_recipe(preset, text_bytes), _count_pairs(corpus)))


def _count_pairs(corpus: Corpus) -> int:
    return sum(part.facts.pairs for part in (corpus, corpus.background) if part)


def _plan_continuations(
    corpora: dict[str, Corpus], recipes: dict[str, Any]
) -> dict[str, Continuation]:
    continuations = {}
    for langs, corpus in corpora.items():
        if background := corpus.background:
            sizes = corpus.count_text_bytes(), background.count_text_bytes(), background.facts.pairs
            if continuation := plan_continuation(recipes[langs].training, *sizes):
                continuations[langs] = continuation
    return continuations


def _describe_corpus(langs: str, corpus: Corpus, display: Display) -> None:
    for warning in corpus.warnings:
        display.warn(f"{langs}: {warning}")
    facts = corpus.facts
    chosen = f" of {facts.rows + corpus.left_out:,}" if corpus.left_out else ""
    aside = describe_set_aside(facts.set_aside)
    background = f", with a background of {b.facts.pairs:,}" if (b := corpus.background) else ""
    display.say(f"{langs}: read {pluralise(facts.pairs, 'pair')}{chosen}{aside}{background}.")


def prepare(plan: Plan, runner: Runner) -> tuple[Identity, dict[str, Dataset]]:
    """Create any missing vocabularies and token ids, and return the run's identity and datasets.

    A new run claims the folder only after its recipe has passed the smoke test.
    """
    vocabularies, datasets = prepare_datasets(plan, runner)
    identity = plan.resumed or plan.folder.claim(
        Identity(
            id=uuid.uuid4().hex,
            design=plan.design,
            preset_recipes=plan.preset_recipes,
            vocabularies=vocabularies,
            precision=_try_recipes(plan, datasets, runner),
        )
    )
    return identity, datasets


def prepare_datasets(
    plan: Plan, runner: Runner
) -> tuple[dict[str, Vocabulary], dict[str, Dataset]]:
    """Learn the vocabularies and tokenise the corpora, skipping what is already stored."""
    folders = {pair.langs: pair for pair in plan.folder.pairs(plan.design)}
    vocabularies = _prepare_vocabularies(plan, folders, runner)
    require(
        not plan.settings.tokens or all(v.has_spans for v in vocabularies.values()),
        f"--tokens needs a tokeniser with `spans`, which that of {plan.design.backend} lacks.",
    )
    datasets, jobs = {}, {}
    for langs, pair in folders.items():
        datasets[langs] = pair.dataset(plan.backends[langs], vocabularies[langs].files)
        texts = {langs: (pair.corpus, datasets[langs])}
        if langs in plan.design.backgrounds:
            texts[f"{langs} background"] = (
                pair.background,
                background_dataset(pair, datasets[langs]),
            )
        for name, (text, dataset) in texts.items():
            jobs[name] = FunctionJob(tokenise, text, dataset, output=dataset.tokens)
    runner.run("Tokenising", jobs)
    return vocabularies, datasets


def prepare_splits(pairs: Sequence[MapFolder], models: Mapping[str, int], runner: Runner) -> None:
    """Write the missing split files for the rounds that these numbers of models need."""
    jobs = {}
    for pair in pairs:
        rounds = range(models[pair.langs] // 2)
        if missing := [round_ for round_ in rounds if not pair.split(round_).holds_table()]:
            jobs[pair.langs] = FunctionJob(_write_splits, pair, missing)
    runner.run("Splitting", jobs)


def score_untuned(
    pairs: Sequence[MapFolder],
    identity: Identity,
    datasets: Mapping[str, Dataset],
    runner: Runner,
) -> None:
    """Score the corpora with the pretrained model before fine-tuning, where there is one."""
    jobs = {}
    for pair in (pair for pair in pairs if identity.vocabularies[pair.langs].has_untuned):
        dataset = datasets[pair.langs]
        for rows, file in zip(
            pair.shards, pair.untuned_scores(dataset.tokeniser.name), strict=True
        ):
            jobs[f"{pair.langs}: {file.name}"] = ScoringJob(
                dataset, None, rows, {"likelihood": file}
            )
    runner.run("Scoring with the untuned model", jobs)


def _prepare_vocabularies(
    plan: Plan, folders: dict[str, MapFolder], runner: Runner
) -> dict[str, Vocabulary]:
    fixed = plan.resumed.vocabularies if plan.resumed else {}
    is_fetched = any(isinstance(backend, Pretrained) for backend in plan.backends.values())
    learnt: dict[str, Vocabulary] = runner.run(
        "Fetching the model" if is_fetched else "Learning the vocabulary",
        {
            langs: FunctionJob(_learn_vocabulary, plan.backends[langs], folder)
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
            runner.display.say(f"{langs}: {note}")
    return learnt | fixed


def _try_recipes(plan: Plan, datasets: dict[str, Dataset], runner: Runner) -> Precision:
    """Smoke-test the recipe on the workers, and return the precision to train in.

    Unless the user has set the precision, the workers' hardware decides it.
    """
    wanted, display = plan.settings.fixed_precision, runner.display
    trials = {
        langs: ModelFunctionJob(try_recipe, dataset, wanted) for langs, dataset in datasets.items()
    }
    if runner.is_local and not runner.per_model.gpus:
        # Idle CPU workers, which are reused, import the trainer before their first model needs it.
        backend = next(iter(datasets.values())).backend
        for _ in range(min(runner.slots, plan.settings.models) - len(trials)):
            job = ModelFunctionJob(backend.device)
            runner.submit(Task("Starting a worker", job, on_error=lambda error: None))
    try:
        devices: list[Device] = [*runner.run("Trying the recipe", trials).values()]
    except DivergedError as error:
        raise InputError(
            f"The recipe diverges at once ({error}). Lower training.learning_rate."
        ) from None
    fastest = {device.fastest_precision for device in devices}
    precision = wanted or (devices[0].fastest_precision if len(fastest) == 1 else "fp32")
    display.say(f"The recipe works. Training on {devices[0].name} in {precision}.")
    if any(precision not in device.precisions for device in devices):
        display.warn(describe_emulation(precision))
    if runner.per_model.gpus and not all(device.is_gpu for device in devices):
        display.warn("Ray grants a GPU, but the workers' torch cannot use it, so the CPU is used.")
    return precision


def _learn_vocabulary(backend: Backend, folder: MapFolder) -> Vocabulary:
    text = folder.corpus.read_table()
    if folder.langs in folder.design.backgrounds:
        background = folder.background.read_table()
        text = pa.concat_tables([text.select(background.column_names), background])
    return learn_vocabulary(
        backend, Texts(text, folder.languages.to_languages()), folder.vocabularies
    )


def _write_splits(folder: MapFolder, rounds: list[int]) -> None:
    corpus = folder.corpus.read_table()
    for round_ in rounds:
        folder.split(round_).write_table(split(corpus, folder.design, round_))


def split(corpus: pa.Table, design: Design, round_: int) -> pa.Table:
    """Split the corpus for one round of a run."""
    return split_corpus(corpus, design.group_by, design.split_version, design.seed, round_)


def is_pretrained(settings: Settings) -> bool:
    return settings.backend.startswith("hf:")


def choose_reading_settings(request: Request, resumed: Identity | None) -> Settings:
    """Return the run's settings, with the default limit and the columns that its prompt names.

    A pretrained model has no limit in characters, and a run that has begun keeps its limit.
    """
    settings = request.settings
    usual = MOST_CHARACTERS if is_pretrained(settings) else None
    limit = settings.max_characters or (resumed.design.max_characters if resumed else usual)
    prompt = request.recipe_changes.get("prompt.template")
    fields = split_template(str(prompt.value)).fields if prompt and prompt.value else SLOT
    require(
        fields == SLOT or not settings.template,
        "Both template and prompt.template name columns. Name them in only one of the two.",
    )
    template = settings.template if fields == SLOT else fields
    return replace(settings, max_characters=limit, template=template)


def apply_token_limits(
    corpora: dict[str, Corpus], backend: Backend, folder: RunFolder, resumed: Identity | None
) -> dict[str, Corpus]:
    """Set aside the pairs that are too long for a pretrained model.

    A run that has begun counts their tokens with the tokeniser that it stored.
    """
    limited, find_limit = {}, cast(LimitedBackend, backend).token_limit
    for langs, corpus in corpora.items():
        stored = None
        if resumed and langs in resumed.vocabularies:
            files = resumed.vocabularies[langs].files
            parent = folder.pair(langs, resumed.design).vocabularies
            stored = open_bundle(parent / files.hash) if files.is_whole(parent) else None
        with stored or nullcontext() as tokeniser:
            limit = find_limit(corpus.source.langs.to_languages(), tokeniser)
        limited[langs] = limit_tokens(corpus, *limit)
    return limited
