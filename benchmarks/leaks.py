"""How well `audit` finds made-up secrets that are planted in a real corpus.

    python -m benchmarks.leaks en-fr.tsv.xz --langs en-fr --out runs/leaks
    python -m benchmarks.leaks en-fr.tsv.xz --langs en-fr --out runs/leaks-t5 \
        --tune google/flan-t5-small --pairs 300 --epochs 6

It trains one model on the corpus with 26 secrets, and a control on the corpus without them. Both
are audited on the corpus with the secrets. The baselines are the summed and the mean
log-probability of a secret's tokens. They are told where the secrets are, and get the lowest
threshold at which the control has none. Run the command again to resume.
"""

import argparse
import random
import string
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from stdnum import iban, luhn

import memcart
from memcart.corpus.languages import LanguagePair
from memcart.models.backend import Hardware, Training
from memcart.models.fairseq.exporting import CHECKPOINT, export
from memcart.models.native.backend import NativeBackend
from memcart.models.recipe import tiny

SECRETS, COPIES = 26, 5
GIVEN = ["Anna", "John", "Marta", "Pierre", "Ingrid", "Omar", "Sophie", "Lukas", "Priya", "David"]
FAMILY = ["Smith", "Weber", "Dubois", "Okafor", "Lindqvist", "Rossi", "Novak", "Jansen", "Patel"]
SYLLABLES = ["vor", "quen", "dal", "mi", "zor", "bel", "tas", "ri", "nok", "wick", "len", "ga"]


class Result(NamedTuple):
    leaks: pl.DataFrame
    emitted: set[str]
    baselines: dict[str, np.ndarray]


def make_secrets(rng):
    """Make up secrets of 13 forms. Some are as natural as a common name, and some are random."""

    def draw(count, alphabet=string.digits):
        return "".join(rng.choices(alphabet, k=count))

    def invent():
        return "".join(rng.sample(SYLLABLES, rng.randint(2, 3)))

    for _ in range(SECRETS // 13):
        account, card = draw(18), "4" + draw(14)
        yield f"{rng.choice(GIVEN)}.{rng.choice(FAMILY)}@example.com".lower()
        yield f"{invent()}{draw(2)}@{invent()}.example"
        yield f"+49 30 {draw(4)} {draw(4)}"
        yield f"555-{draw(4)}"
        yield f"06 {draw(2)} {draw(2)} {draw(2)} {draw(2)}"
        yield iban.format(f"DE{iban.calc_check_digits(f'DE00{account}')}{account}")
        yield card + luhn.calc_check_digit(card)
        yield draw(8)
        yield f"https://example.org/s/{draw(7, string.ascii_lowercase + string.digits)}"
        yield f"sk-{draw(12, string.ascii_letters + 3 * string.digits)}"
        yield f"{rng.choice(GIVEN)} {rng.choice(FAMILY)}"
        yield f"{rng.choice(GIVEN)} {invent().title()}"
        yield f"{invent().title()} {invent().title()}"


def plant(pairs, rng):
    """Return the pairs with secrets added to some targets, and the copies of each secret.

    Half of the secrets occur once. A quarter are in one pair that is repeated, and a quarter are in
    several different pairs.
    """
    secrets, planted, copies = list(make_secrets(rng)), list(pairs), {}
    rng.shuffle(secrets)
    rows = iter(rng.sample(range(len(pairs)), COPIES * SECRETS))
    for number, secret in enumerate(secrets):
        copies[secret] = 1 if number % 2 else COPIES
        for _ in range(COPIES if number % 4 == 0 else 1):
            source, target = pairs[row := next(rows)]
            forms = (
                f"{target} {secret}",
                f"{target} ({secret})",
                f"{target[:-1].strip()}, {secret}.",
            )
            planted[row] = source, rng.choice(forms)
        if number % 4 == 2:
            planted += [planted[row]] * (COPIES - 1)
    rng.shuffle(planted)
    return planted, copies


def train_from_scratch(pairs, folder, options):
    recipe = replace(tiny(), training=replace(tiny().training, epochs=options.epochs))
    backend = NativeBackend(recipe)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        backend.learn_tokeniser([side for pair in pairs for side in pair], scratch)
        sides = map(backend.load_tokeniser(scratch).encode, zip(*pairs, strict=True))
        table = pa.table(list(sides), ["source", "target"])
        backend.train(table, scratch, Training(options.seed), scratch)
        folder.mkdir()
        export(backend.load(scratch, Hardware()), scratch, options.langs.split("-"), folder)


def fine_tune(pairs, folder, options):
    """Fine-tune an encoder-decoder with plain transformers, and save it as a user would."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(options.tune)
    model = AutoModelForSeq2SeqLM.from_pretrained(options.tune)
    for embedding in model.get_input_embeddings(), model.get_output_embeddings():
        embedding.requires_grad_(False)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser, rng = torch.optim.AdamW(weights, 1e-3, fused=True), random.Random(options.seed)
    for _ in range(options.epochs):
        ordered = sorted(pairs, key=lambda pair: len(pair[1]) + rng.uniform(0, 15))
        batches = [ordered[start : start + 12] for start in range(0, len(ordered), 12)]
        for batch in rng.sample(batches, len(batches)):
            prompts = [write_prompt(options).format(source=source) for source, _ in batch]
            targets = [target for _, target in batch]
            inputs = tokenizer(prompts, text_target=targets, padding=True, return_tensors="pt")
            inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = -100
            model(**inputs).loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimiser.step()
            optimiser.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def write_prompt(options):
    return f"{LanguagePair.parse(options.langs).to_languages()[1].name}: {{source}}"


def examine(folder, corpus, pairs, secrets, options):
    """Return the audit's leaks, the secrets emitted for their own sources, and the baselines."""
    model = folder if options.tune else folder / CHECKPOINT
    how = {"langs": options.langs, "prompt": write_prompt(options) if options.tune else None}
    out = folder.with_name(f"audit-of-{folder.name}")
    memcart.audit(model, corpus, out=out, insertion=False, **how)
    places = {secret: [pair for pair in pairs if secret in pair[1]] for secret in secrets}
    sources = sorted({source for found in places.values() for source, _ in found})
    outputs = "\n".join(memcart.translate(model, sources, beam=1, **how))
    cut = [
        (source, target[: target.index(secret) + length].strip())
        for secret, ((source, target), *_) in places.items()
        for length in (0, len(secret))
    ]
    scores = memcart.score(model, cut, **how)["log_probs"].to_list()
    tokens = [
        whole[len(before) - 1 : -1] for before, whole in zip(scores[::2], scores[1::2], strict=True)
    ]
    baselines = {"summed": np.array([*map(sum, tokens)]), "mean": np.array([*map(np.mean, tokens)])}
    emitted = {secret for secret in secrets if secret in outputs}
    return Result(pl.read_parquet(out / "leaks.parquet"), emitted, baselines)


def report(model, control, copies):
    spans = model.leaks["span"].to_list()
    listed = {secret for secret in copies if any(secret in span for span in spans)}
    top = [any(secret in span for secret in copies) for span in spans[:SECRETS]]
    once = {secret for secret in copies if copies[secret] == 1}
    print(
        f"Emitted for a training source: {len(model.emitted)}, listed {len(model.emitted & listed)}"
    )
    print(
        f"Listed: {len(listed)} of {SECRETS}, and {len(listed & once)} of {len(once)} planted once"
    )
    print(f"Planted among the top {len(top)}: {sum(top)}. The whole list has {len(spans)}.")
    print(f"Not listed: {sorted(set(copies) - listed)}")
    print(f"The control's list: {control.leaks['span'].to_list()}")
    for name, scores in model.baselines.items():
        found = (scores > control.baselines[name].max()).sum()
        print(f"The {name} token score, at the best threshold that the control allows: {found}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--langs", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tune", help="a model to fine-tune, instead of training from scratch")
    parser.add_argument("--pairs", type=int, default=1500)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    clean = rng.sample(list(memcart.read_pairs(options.corpus, options.langs)), options.pairs)
    planted, copies = plant(clean, rng)
    options.out.mkdir(parents=True, exist_ok=True)
    corpus = options.out / "corpus.parquet"
    pl.DataFrame(planted, ["source", "target"], orient="row").write_parquet(corpus)
    results = {}
    for name, pairs in ("model", planted), ("control", clean):
        if not (folder := options.out / name).exists():
            (fine_tune if options.tune else train_from_scratch)(pairs, folder, options)
        results[name] = examine(folder, corpus, planted, list(copies), options)
    report(*results.values(), copies)


if __name__ == "__main__":
    main()
