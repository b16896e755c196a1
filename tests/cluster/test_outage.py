"""The bucket drops out, behind a relay that the test can switch off."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from memcart.storage.location import Location
from tests.helpers import assert_same_map, wait_until
from tests.services import Cluster, finish

pytestmark = pytest.mark.slow


@pytest.fixture
def relay(services):
    """To the S3 mock. While `relay.is_down`, it cuts every connection that carries data."""
    port = int(services.env["AWS_ENDPOINT_URL"].rpartition(":")[2])

    def pump(source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not server.is_down:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Relay(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as mock:
                threading.Thread(target=pump, args=(self.request, mock), daemon=True).start()
                pump(mock, self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.is_down, server.daemon_threads = False, True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_run_outlasts_an_outage_of_its_bucket(relay, services, undisturbed):
    out = "s3://maps/outage"
    env = services.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}"}
    with Cluster(cpus=2, env=env, takes_jobs=False) as cluster:
        process = cluster.run(*services.config, "--out", out)
        wait_until((Location.of(out) / "xx-yy/models/000/states").exists)
        relay.is_down = True
        assert any("is out of reach" in line for line in process.stdout)
        relay.is_down = False
        finish(process)
    assert_same_map(out, undisturbed)
