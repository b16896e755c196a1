"""The command as a user runs it, each time with a Ray of its own."""

import gzip
import ipaddress
import lzma
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

import memcart
from memcart.cli.main import main
from memcart.cli.summary import describe_map
from memcart.jobs.cluster import runner
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import MEMCART, memcart_command, mlflow_runs, wait_until, written

pytestmark = pytest.mark.ray

LINES = "".join(f"line {n}\n" for n in range(50)).encode()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (LINES + b"more\n", [], "a.en has 50 lines but a.de has 51 lines"),
        (LINES.replace(b"line 6\n", b"\xe9\n"), [], "a.de, line 7: the byte 0xE9"),
        (b"\n" * 50, [], "a.en and a.de: no usable pair in 50 records (set aside: 50 empty)"),
        (b"x\n" * 3 + b"\n" * 47, [], "a.en and a.de: too few pairs"),
        (None, [], "a.de: there is no such file"),
        (LINES, ["--set", "training.epoch=3"], "Did you mean training.epochs?"),
        (LINES, ["--set", "model.heads=7"], "a multiple of model.heads (7)"),
        (LINES, ["--models", "5"], "--models: models must be an even number"),
        (LINES, ["--set", "cpus_per_model=9999"], "ask for 9999 CPU, but this machine has"),
        (LINES, ["--set", "keep_checkpoints=some"], "must be all, none or a number of models"),
        (LINES, ["--config", "none.yaml"], "none.yaml: it cannot be read"),
        (LINES, ["--out", "a.en"], "a.en is a file"),
        (LINES, ["--out", "a.en/below"], "a.en/below cannot be written to"),
        (LINES, ["--out", "bogus://x/y"], "bogus://x/y cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message_and_status_2_before_ray_starts(
    target, options, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "start_private", lambda _: pytest.fail("Ray was started"))
    monkeypatch.setattr(sys, "argv", ["memcart", "run", "a.en", "a.de", "--out", "out", *options])
    (tmp_path / "a.en").write_bytes(LINES)
    if target is not None:
        (tmp_path / "a.de").write_bytes(target)
    with pytest.raises(SystemExit) as ended:
        main()
    printed = capsys.readouterr()
    assert (ended.value.code, printed.out, printed.err.count("Error: ")) == (2, "", 1)
    assert message in printed.err.splitlines()[-1]
    assert not (tmp_path / "out/run.json").exists()


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A run of two language pairs with no options but `--models`, under strace if there is one."""
    folder, pairs = tmp_path_factory.mktemp("watched"), cipher_pairs(60)
    sources, targets = ("\n".join(getattr(p, side) for p in pairs) for side in ("source", "target"))
    (folder / "a.xx.z").write_bytes(gzip.compress(sources.encode()))
    (folder / "a.yy.z").write_bytes(lzma.compress(targets.encode()))
    (folder / "a.zz.z").write_text(targets.upper())
    (folder / "home").mkdir()
    # memcart must switch telemetry off itself. MLflow also does when it sees CI or pytest.
    # The temporary folder's path is too long for Ray's sockets, as on many shared machines.
    bare = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder / "home"),
        "MPLBACKEND": "module://a_notebooks_own",
        "TMPDIR": str(folder / "home"),
    }
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg", "-o", "calls"]
    arguments = ["run", "a.{src}.z", "a.{tgt}.z", "--langs=xx-yy,xx-zz", "--models=2", "--out=run"]
    done = subprocess.run(
        [*(trace if shutil.which("strace") else []), *MEMCART, *arguments],
        cwd=folder,
        env=bare,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return folder, done


def test_each_language_pair_gets_its_map_and_its_summary(watched):
    folder, done = watched
    for langs in "xx-yy", "xx-zz":
        assert {"map.parquet", "map.png", "summary.json"} <= {
            p.name for p in (folder / "run" / langs).iterdir()
        }
        assert f"{langs}: 60 pairs, 2 models" in done.stdout
        assert f"{folder}/run/{langs}/" in done.stdout
        assert memcart.load_map(folder / "run", langs).top_k(1, by="cm")["target"][0] in done.stdout
    assert f"memcart ui {folder}/run" in done.stdout
    runs = mlflow_runs(f"sqlite:///{folder}/run/mlflow.db")[1].values()
    levels = [run.data.tags["memcart.level"] for run in runs]
    assert [levels.count(level) for level in ("job", "pair", "model")] == [1, 2, 4]
    with pytest.raises(memcart.InputError, match="holds xx-yy, xx-zz"):
        memcart.load_map(folder / "run")


def test_progress_is_plain_and_no_library_speaks(watched):
    progress = watched[1].stderr
    ours = (
        r"(Warning: )?xx-..: .*|[A-Z][a-zR ]+ \.\.\.| *\d+%  (\d/[24] models|[A-Z]).*"
        r"|(Running on|The recipe|The \d models will take) .*"
    )
    assert [line for line in progress.splitlines() if not re.fullmatch(ours, line)] == []
    assert "xx-yy: The recipe has 1 encoder and 2 decoder layers of width 64" in progress
    assert re.search(
        r"too small for [\d,]+ pieces, so the vocabulary size is lowered to \d+", progress
    )


def test_nothing_is_left_in_the_working_folder_or_of_ray_in_the_home(watched):
    folder, _ = watched
    assert {path.name for path in folder.iterdir() if path.is_dir()} == {"home", "run"}
    assert not list((folder / "home").glob("*ray*"))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_run_connects_to_nothing_off_the_machine(watched):
    calls = (watched[0] / "calls").read_text()
    found = re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', calls)
    assert found
    assert {address for address in found if not ipaddress.ip_address(address).is_loopback} == set()
    assert "htons(53)" not in calls


def test_ctrl_c_loses_nothing_that_was_finished(tmp_path):
    corpus, out = write_tsv(tmp_path / "xx-yy.tsv", cipher_pairs(400)), tmp_path / "run"
    arguments = ["run", corpus, "--out", out, "--preset=smoke", "--set=training.epochs=50"]
    with subprocess.Popen(
        [*MEMCART, *arguments, "--models=400"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        wait_until(lambda: len(list(out.glob("*/scores/00[01]/*/*.arrow"))) == 2)
        finished = written(out, "*/models/00[01]/*/*") | written(out, "*/scores/00[01]/*/*")
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does: to the whole group.
        _, progress = process.communicate(timeout=300)
    assert process.returncode == 1
    assert progress.splitlines()[-1].startswith("Interrupted")
    assert "Traceback" not in progress
    _, runs = mlflow_runs(f"sqlite:///{out}/mlflow.db")
    assert runs["run"].info.status == "KILLED"
    assert "RUNNING" not in {run.info.status for run in runs.values()}

    resumed = memcart_command(*arguments, "--models=4")
    assert resumed.returncode == 0, resumed.stderr
    assert "Resuming" in resumed.stderr
    assert finished.items() <= written(out, "**/*").items()
    assert set(memcart.load_map(out)["n_in"]) == {2}


def test_a_time_limit_ends_the_work_with_one_line():
    script = """
import os, signal, time
from memcart.cli.output import working
from memcart.jobs.cluster.connection import start_private
from memcart.jobs.job import Resources

with working(), start_private(Resources(cpus=1)):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(300)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["Interrupted."]


def test_corpus_text_cannot_steer_the_terminal():
    scores = {"tm": 0.5, "gs": 0.25, "cm": 0.25}
    pair = {
        "line": 1,
        "cm": 0.9,
        "suspect": 0.4,
        "suspect_reason": "partly misaligned",
        "source": "\x1b[2J[bold]x\r",
        "target": "long " * 100,
    }
    summary = {"langs": "a-b", "pairs": 1, "models": 2, "set_aside": {}, "warnings": []}
    summary |= {"models_for_reliability": {}, "usable": True}
    summary |= {"mean": scores, "reliability": scores, "most_memorised": [pair]}
    *_, head, source, target = describe_map(summary | {"most_suspect": [pair]})
    assert "suspect" in head
    assert "0.40" in source
    assert source.endswith(r"\x1b[2J[bold]x\r")
    assert target.startswith("partly misaligned  long")
    assert len(target) <= 100
    assert "No suspect pair" in [*describe_map(summary | {"most_suspect": []})][-1]
