"""The command line of the GPU benchmark. It uses argparse, since typer may not be installed."""

import argparse
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import torch

from memcart.bench.gpu.checks import run_checks
from memcart.bench.gpu.ensemble import ARCHIVE, EnsembleOptions, run_ensemble
from memcart.bench.gpu.throughput import measure_throughputs
from memcart.errors import InputError, RunError, require
from memcart.models.auto import AUTO
from memcart.models.backend import Hardware
from memcart.models.device import describe
from memcart.models.recipe import PRESETS

_PARTS = "tests", "speed", "ensemble"


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m memcart.bench.gpu",
        description="Test memcart on a GPU, measure its speed there, and train a real ensemble.",
    )
    add = parser.add_argument
    add("parts", nargs="*", help=f"The parts to run, of {', '.join(_PARTS)}. The default is all.")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="The device to run on.")
    add("--quick", action="store_true", help="Do as little work as shows that each part runs.")
    add("--out", type=Path, default=Path("memcart-gpu"), help="The folder for the results.")
    add(
        "--corpus",
        type=Path,
        help="The ensemble's corpus, as `memcart check --dump` writes it. It may be gzipped. The "
        "default is generated text.",
    )
    add("--preset", choices=[AUTO, *PRESETS], help="The ensemble's recipe. The default is auto.")
    add("--epochs", type=int, help="The number of epochs, in place of the recipe's.")
    add("--models", type=int, help="The number of models. It must be even. The default is 40.")
    add("--seed", type=int, default=1, help="The seed of the splits and the models.")
    add(
        "--minutes",
        type=float,
        default=8,
        help="Start no round that would end after this time. The same command adds more rounds.",
    )
    return parser.parse_args(arguments)


def run_part(part: str, options: argparse.Namespace, hardware: Hardware) -> Iterator[str]:
    if part == "tests":
        return run_checks(hardware, options.quick)
    if part == "speed":
        return measure_throughputs(hardware, options.quick, options.out)
    preset, models = ("smoke", 4) if options.quick else (AUTO, 40)
    models = models if options.models is None else options.models
    require(models >= 2 and models % 2 == 0, f"--models must be even and above 0, not {models}.")
    chosen = EnsembleOptions(options.preset or preset, options.epochs, options.seed)
    archive = options.out / ARCHIVE
    return run_ensemble(options.corpus, chosen, models, 60 * options.minutes, hardware, archive)


def main(arguments: list[str] | None = None) -> int:
    """Run the chosen parts, and write each one's report line by line. Return the exit status."""
    options, status = parse_arguments(arguments), 0
    hardware = Hardware(gpu=options.device == "cuda")
    try:
        for part in options.parts:
            require(part in _PARTS, f"There is no part {part!r}. Choose from {', '.join(_PARTS)}.")
        require(
            not hardware.gpu or torch.cuda.is_available(),
            f"torch {torch.__version__} finds no CUDA GPU. To run on the CPU, add --device cpu.",
        )
        options.out.mkdir(parents=True, exist_ok=True)
        for part in options.parts or _PARTS:
            with (options.out / f"{part}.txt").open("a", buffering=1) as report:
                title = f"== {part}: {describe(hardware).name}, torch {torch.__version__}"
                try:
                    for line in chain([title], run_part(part, options, hardware)):
                        print(line, flush=True)
                        print(line, file=report)
                except RunError as error:  # The other parts are still worth their results.
                    print(f"Error: {error}", file=sys.stderr)
                    print(f"Error: {error}", file=report)
                    status = 1
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return status


if __name__ == "__main__":
    sys.exit(main())
