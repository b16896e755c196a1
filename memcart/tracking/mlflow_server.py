"""A local MLflow server for viewing a store."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from memcart.errors import InputError, RunError

TOKEN_VARIABLE = "MEMCART_UI_TOKEN"
HEALTH_PATH = "/health"

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_TIMEOUT_SECONDS = 180


def free_port(wanted: int | None) -> int:
    """Return the port `wanted` if it is free. Without one, return 5000 or else any free port."""
    for port in [_USUAL_PORT, 0] if wanted is None else [wanted]:
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"--port {wanted} is taken, or is not allowed. Choose another.")


@contextmanager
def serving(uri: str, port: int) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """Start the server and, once it answers, yield its link with the token, and its process."""
    token = secrets.token_urlsafe(24)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1", "--app-name", "memcart"]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", TOKEN_VARIABLE: token}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        # Use a new process group, so that the server's worker can be stopped with it.
        server = subprocess.Popen(
            command, cwd=scratch, env=env, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    last_line = log.read().strip().rpartition("\n")[2]
                    raise RunError(f"MLflow's server did not start: {last_line}")
                time.sleep(0.2)
            yield f"http://{_HOST}:{port}/?token={token}", server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _answers(port: int) -> bool:
    connection = HTTPConnection(_HOST, port, timeout=5)
    try:
        connection.request("GET", HEALTH_PATH)
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
