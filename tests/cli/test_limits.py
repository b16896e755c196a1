"""Commands in their own processes, at the limits of their input and of the machine."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.generated import cipher_pairs, write_tsv
from tests.helpers import MEMCART, memcart_command, wait_until

NESTED = "cm"
for _ in range(22):
    NESTED = f"(0 < {NESTED} < 1)"
RUN = "--langs", "xx-yy", "--preset", "smoke", "--models", "4"


@pytest.fixture
def corpus(tmp_path):
    return write_tsv(tmp_path / "cipher.tsv", cipher_pairs(200, 10))


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))


@pytest.mark.parametrize(
    ("condition", "status"),
    [
        pytest.param(" or ".join(f"line=={n}" for n in range(6000)), 2, id="long"),
        pytest.param(NESTED, 2, id="nested"),
        pytest.param(" or ".join(f"line=={n}" for n in range(250)), 0, id="longest allowed"),
        pytest.param(f"line in {list(range(15_000))}", 0, id="list"),
    ],
)
def test_a_large_condition_works_or_is_refused(mapped, tmp_path, condition, status):
    options = "--where", condition, "--to", tmp_path / "a.tsv", "--no-record"
    done = memcart_command("select", mapped / "xx-yy", *options, preexec_fn=capped)
    assert done.returncode == status, done.stderr
    assert ("this is too long" in done.stderr) == (status == 2)


def test_too_many_models_are_refused_before_anything_is_written(corpus, tmp_path):
    options = "--models", 100_000, "--out", tmp_path / "run"
    done = memcart_command("run", corpus, *RUN, *options, preexec_fn=capped)
    assert done.returncode == 2
    assert "at most 1,000" in done.stderr
    assert not (tmp_path / "run").exists()


def test_a_closed_standard_output_is_no_error(mapped):
    done = memcart_command("status", mapped, preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, "")


def on_small_disk(folder, size, script):
    """Run a shell script, in which `memcart` is a command, while `folder` is a small disk."""
    folder.mkdir()
    mount = f'mount -t tmpfs -o size={size} none "$0" || exit 99'
    define = f'memcart() {{ "{sys.executable}" -m memcart "$@"; }}'
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "bash",
        "-c",
        f"{mount}; {define}; {script}",
    ]
    done = subprocess.run([*command, folder], capture_output=True, text=True, timeout=900)
    if done.returncode == 99 or done.stderr.startswith("unshare:"):
        pytest.skip("needs the right to mount a tmpfs in a namespace")
    return done


@pytest.mark.slow
def test_a_full_disk_stops_the_run_at_once_and_status_says_so(corpus, tmp_path):
    disk, store = tmp_path / "disk", f"sqlite:///{tmp_path}/mlflow.db"
    run = f"memcart run {corpus} {' '.join(RUN)} --out {disk}/run --tracking-uri {store}"
    done = on_small_disk(disk, "200k", f"{run}; echo $?; memcart status {disk}/run --json")
    assert f"Error: There is no space left in {disk}/run/xx-yy/models/" in done.stderr
    assert "Trying again" not in done.stderr
    exit_status, _, printed = done.stdout.partition("\n")
    assert (exit_status, json.loads(printed)["state"]) == ("1", "failed")
    assert "no space left" in json.loads(printed)["message"]


@pytest.mark.parametrize("command", ["check", "run --out OUT"])
def test_a_full_temporary_folder_is_named(tmp_path, command):
    corpus, disk = write_tsv(tmp_path / "a.tsv", cipher_pairs(2000, 10)), tmp_path / "disk"
    command = command.replace("OUT", str(tmp_path / "run"))
    done = on_small_disk(disk, "16k", f"TMPDIR={disk} memcart {command} {corpus} --langs xx-yy")
    assert done.returncode == 1
    assert f"no space left in the temporary folder {disk}" in done.stderr


@pytest.mark.slow
def test_a_hangup_ends_the_run_with_a_message_and_leaves_no_temporary_file(corpus, tmp_path):
    command = [*MEMCART, "run", corpus, *RUN, "--models", "40", "--out", tmp_path / "run"]
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        options = {
            "env": os.environ | {"TMPDIR": scratch, "RAY_TMPDIR": scratch},
            "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        }
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
            wait_until((tmp_path / "run/run.json").exists)
            process.send_signal(signal.SIGHUP)
            assert "Interrupted." in process.communicate()[1]
        assert process.returncode == 1
        left = [file.name for file in Path(scratch).iterdir()]
        assert [name for name in left if name.startswith(("memcart", "ray"))] == []
