"""Installing unmodified fairseq into a separate folder.

fairseq is kept out of site-packages, where its old dependencies would disturb every later pip
command and its torchaudio requirement would replace torch. It shares the environment's torch, NumPy
and sacreBLEU.
"""

import os
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

from memcart.errors import RunError, require

VERSION = "0.12.2"
COMMAND = "memcart fairseq install"

_PACKAGES = (
    f"fairseq=={VERSION}",
    "antlr4-python3-runtime==4.8",
    "bitarray",
    "hydra-core==1.0.7",
    "omegaconf==2.0.6",
    "sacremoses",
    "tqdm",
)
_LENIENT_PIP = "pip==24.0"
"""The last pip that accepts omegaconf 2.0.6, whose requirements are malformed."""


def home() -> Path:
    """Return the folder of the fairseq installation, by default in the virtual environment if any.

    The folder's name includes the Python version, because fairseq has compiled extensions.
    """
    in_environment = sys.prefix != sys.base_prefix or Path(sys.prefix, "conda-meta").is_dir()
    shared = Path(sys.prefix if in_environment else site.getuserbase(), "share", "memcart")
    parent = Path(os.environ.get("MEMCART_FAIRSEQ_HOME") or shared).expanduser().absolute()
    return parent / f"fairseq-{VERSION}-{sys.implementation.cache_tag}"


def is_installed() -> bool:
    return (home() / "fairseq").is_dir()


def install() -> None:
    """Install fairseq with the user's pip configuration. The folder is created atomically."""
    require(
        shutil.which(os.environ.get("CXX", "c++").split()[0]) is not None,
        "fairseq is built from source, which requires a C++ compiler. "
        "On Debian or Ubuntu, run: apt-get install g++ python3-dev",
    )
    home().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home().parent, prefix=".installing-") as scratch:
        pip, draft = Path(scratch, "pip"), Path(scratch, "draft")
        _pip_install(pip, _LENIENT_PIP)
        _pip_install(draft, "--use-pep517", *_PACKAGES, using=pip)
        if not is_installed():
            draft.rename(home())


def _pip_install(target: Path, *arguments: str, using: Path | None = None) -> None:
    pip = [str(using / "pip")] if using else ["-m", "pip"]
    process = subprocess.run(
        [sys.executable, *pip, "install", "--no-deps", "--target", str(target), *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if process.returncode:
        print(process.stdout, file=sys.stderr)
        raise RunError("pip could not install fairseq. Its output is above.")
