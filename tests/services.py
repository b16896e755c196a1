"""Real servers on this machine: Ray nodes, MLflow and an S3 mock. Run them under `.ci/offline`."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml
from platformdirs import user_cache_path

from tests.helpers import free_port, is_listening, wait_until

BIN = Path(sys.executable).parent
PROJECT = Path(__file__).parents[1]
STORE_BYTES = 100_000_000


def kill_tree(pid):
    """Kill a process that we started and all below it at once, as if their machine were gone."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        processes = [root, *root.children(recursive=True)]
        for signal in psutil.Process.suspend, psutil.Process.kill:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    signal(process)


@contextmanager
def running(command, log, until=lambda: True, **options):
    """Keep `command` running, from the moment that `until` holds."""
    with (
        log.open("w") as output,
        subprocess.Popen([*map(str, command)], stdout=output, stderr=output, **options) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or until())
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)


@contextmanager
def s3_mock(folder):
    """With a bucket `maps`. Gives the environment that points at it; requests go to `s3.log`."""
    import boto3

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([BIN / "moto_server", "-p", port], folder / "s3.log", lambda: is_listening(port)):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        boto3.client("s3", "us-east-1", endpoint_url=url, **keys).create_bucket(Bucket="maps")
        yield {name.upper(): value for name, value in keys.items()} | {
            "AWS_ENDPOINT_URL": url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def mlflow_server(folder):
    port = free_port()
    command = [BIN / "mlflow", "server", "--workers=1", f"--port={port}"]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(command, folder / "mlflow.log", lambda: is_listening(port), cwd=folder, env=env):
        yield f"http://127.0.0.1:{port}"


class Cluster(ExitStack):
    """A head with a home and token of its own, to which nodes can be added."""

    def __init__(self, cpus=0, env=None, autoscaling=None, takes_jobs=True, version=2):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir="/tmp"))  # Short, since Ray puts sockets in it.
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.address, dashboard = f"127.0.0.1:{free_port()}", free_port()
        self.dashboard = f"http://127.0.0.1:{dashboard}"
        self.env = os.environ | {
            "HOME": str(self.folder),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(user_cache_path()),  # So that the kernels are built only once.
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # Or the ray:// server may crash: ray#63202.
            "CUDA_VISIBLE_DEVICES": "98,99",  # GPUs are declared, and never real.
            **(env or {}),
        }
        self.client_port = free_port()
        self._head = [
            "--head",
            f"--port={self.address.partition(':')[2]}",
            f"--num-cpus={cpus}",
            "--num-gpus=0",
            f"--include-dashboard={takes_jobs}",
            f"--dashboard-port={dashboard}",
            f"--ray-client-server-port={self.client_port}",
        ]
        self._head_env = self._autoscaler(autoscaling, version) if autoscaling else {}

    def __enter__(self):
        with ExitStack() as unless_started:
            unless_started.push(super().__exit__)
            self.head = self.enter_context(self._start(self._head, env=self._head_env))
            unless_started.pop_all()
        return self

    def node(self, cpus=1, gpus=0, prefix=()):
        """A worker node for the length of a block. `prefix` wraps its `ray start`."""
        sizes = f"--num-cpus={cpus}", f"--num-gpus={gpus}"
        return self._start([f"--address={self.address}", *sizes], prefix)

    def submit(self, *arguments, name=None, program=("python", "cartography.py")):
        """Start `ray job submit` for a program. Its output is the job's."""
        submit = [BIN / "ray", "job", "submit", "--address", self.dashboard]
        submit += ["--working-dir", "workflows"]
        named = ["--submission-id", name] if name else []
        command = [*submit, *named, "--", *program, *arguments]
        return self._popen(command, self.env)

    def run(self, *arguments):
        """Start `memcart run` beside the head, which it finds by itself."""
        return self._popen([BIN / "memcart", "run", *arguments], self.env)

    def start(self, *command, **env):
        """Start any command beside the head."""
        return self._popen(command, self.env | env)

    def stop_job(self, name):
        command = [BIN / "ray", "job", "stop", "--address", self.dashboard, name]
        subprocess.run(command, env=self.env, check=True, capture_output=True)

    def processes(self, matching):
        """Those below the head whose command line has an argument that ends in `matching`."""
        found = []
        for process in psutil.Process(self.head.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if any(argument.endswith(matching) for argument in process.cmdline()):
                    found.append(process)
        return found

    def _popen(self, command, env):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen([*map(str, command)], cwd=PROJECT, env=env, **output)
        self.callback(process.kill)
        return process

    def _start(self, options, prefix=(), env=None):
        log = self.folder / f"node-{secrets.token_hex(4)}.log"
        command = [*prefix, BIN / "ray", "start", "--block", "--node-ip-address=127.0.0.1"]
        command += [f"--object-store-memory={STORE_BYTES}", *options]
        command += [f"--dashboard-agent-listen-port={free_port()}"]
        env = self.env | {"PYTHONUNBUFFERED": "1"} | (env or {})
        return running(command, log, lambda: "runtime started" in log.read_text(), env=env)

    def _autoscaler(self, worker, version):
        """Ray's own autoscaler with two node types of size `worker`, and a process for each."""
        head = "f" * 51 + "00000"
        provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
        switches = "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"
        switches += ("launch_multiple",)
        steps = "initialization", "setup", "head_setup", "worker_setup"
        resources = worker | {"object_store_memory": STORE_BYTES}
        config = {
            "cluster_name": "fake",
            "max_workers": 2,
            "idle_timeout_minutes": 0.2,
            "upscaling_speed": 8.0,
            "provider": {"type": "external", "module": provider, "gcs_address": self.address}
            | dict.fromkeys(switches, True),
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {}, "node_config": {}, "max_workers": 0},
                "on_demand": {"resources": resources, "node_config": {}, "max_workers": 1},
                "spot": {"resources": resources, "node_config": {}, "max_workers": 1},
            },
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{step}_commands": [] for step in (*steps, "head_start_ray", "worker_start_ray")},
        }
        (self.folder / "autoscaler.yaml").write_text(yaml.safe_dump(config))
        self._head.append(f"--autoscaling-config={self.folder}/autoscaler.yaml")
        return ({"RAY_CLOUD_INSTANCE_ID": head} if version == 2 else {}) | {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1" if version == 2 else "0",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head,
        }


def finish(process, status=0):
    """Wait for a command of `Cluster`'s, and return what it printed."""
    output = process.communicate(timeout=3600)[0]
    assert process.returncode == status, output
    return output
