"""The bucket drops out, behind a relay that the test can switch off."""

import re
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from tests.helpers import assert_same_map
from tests.services import Cluster, finish

pytestmark = pytest.mark.slow


@pytest.fixture
def relay(services):
    """To the S3 mock. While `relay.is_down`, it cuts every connection that carries data.

    It goes down by itself, once, at the first request that matches `relay.last_straw`.
    """
    port = int(services.env["AWS_ENDPOINT_URL"].rpartition(":")[2])

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if server.last_straw and re.match(server.last_straw, data):
                    server.is_down, server.last_straw = True, None
                if server.is_down:
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Relay(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as mock:
                threading.Thread(target=pump, args=(self.request, mock), daemon=True).start()
                pump(mock, self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.is_down, server.last_straw, server.daemon_threads = False, None, True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def read_until_it_waits(process):
    said = []
    for line in process.stdout:
        if "is out of reach" in line:
            return
        said.append(line)
    pytest.fail(f"It ended instead:\n{''.join(said)}")


def test_a_run_outlasts_an_outage_of_its_bucket(relay, services, undisturbed):
    out = "s3://maps/outage"
    env = services.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}"}
    with Cluster(cpus=2, env=env, takes_jobs=False) as cluster:
        relay.last_straw = rb"(PUT|POST) \S+/progress.json"  # The first training begins.
        process = cluster.run(*services.config, "--out", out)
        read_until_it_waits(process)
        relay.is_down = False
        finish(process)
    assert_same_map(out, undisturbed)
