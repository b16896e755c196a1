import subprocess
import sys

import pytest

from tests.generated import cipher_pairs, write_tsv
from tests.helpers import MEMCART


def imported_by(code):
    """The top-level packages that are loaded once `code` has run, in a fresh interpreter."""
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stderr.split()}


def test_help_imports_no_heavy_library():
    loaded = imported_by("sys.argv[1:] = 'run', '--help'; import memcart.__main__")
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "mlflow", "polars", "pyarrow", "numpy", "matplotlib"}


def test_the_native_backend_and_its_benchmark_need_only_four_libraries():
    theirs = imported_by("import torch, numpy, pyarrow, sentencepiece")
    ours = imported_by("import memcart.bench.speed, memcart.bench.torch_transformer")
    added = ours - theirs - sys.stdlib_module_names
    assert {name for name in added if not name.startswith("_")} == {"memcart"}


def test_checking_a_corpus_imports_neither_ray_nor_torch(tmp_path):
    (corpus := tmp_path / "en-de.tsv").write_text("One.\tEins.\n")
    loaded = imported_by(f"sys.argv[1:] = 'check', {str(corpus)!r}; import memcart.__main__")
    assert "pyarrow" in loaded
    assert not loaded & {"torch", "ray", "mlflow"}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["study layers a.tsv", "run en-de.tsv --backend hf:gpt2"])
def test_without_its_extra_a_command_gives_the_install_line(installed, tmp_path, command):
    if installed == MEMCART:
        pytest.skip("needs an installation without extras: see .ci/install-copy")
    write_tsv(tmp_path / "en-de.tsv", cipher_pairs(30))
    words = [*installed, *command.split(), "--out", "out"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith("pip install 'memcart[hf]'\n")
