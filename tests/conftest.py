import gc
import os
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import settings
from sqlalchemy import Engine, event

pytest_plugins = ["tests.mapped"]

_IS_PARALLEL = "PYTEST_XDIST_WORKER" in os.environ
_SHARED_RAY = ExitStack()

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")

# The tests must not reach the developer's own cluster, tracking server or cloud account.
for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "AWS_PROFILE":
    os.environ.pop(name, None)
if _IS_PARALLEL:
    os.environ["OMP_NUM_THREADS"] = "1"  # OpenMP's threads spin when they have to share cores.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", AWS_EC2_METADATA_DISABLED="true")

gc.set_threshold(50_000)  # As in the command. Collecting would take a fifth of the imports' time.

# No test cuts the power, so this process need not wait for the disk after each file and record.
os.fsync = lambda descriptor: None


@event.listens_for(Engine, "connect")
def _commit_without_waiting(connection, _):
    if isinstance(connection, sqlite3.Connection):
        with suppress(sqlite3.DatabaseError):  # A damaged store must fail where it does for users.
            connection.execute("PRAGMA synchronous = OFF")


def pytest_collection_finish():
    gc.freeze()  # No collection need search the libraries' objects again.


@pytest.fixture(scope="session", autouse=True)
def _own_ray_folder():
    """Hides any `ray start` of the developer's. It is short, since Ray puts sockets in it."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        yield


def _shares_ray(item):
    return "shared_ray" in item.fixturenames


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file's tests in one process, and those that share a Ray together in one.

    With several processes, the latter come first, so that other tests run while they wait for Ray.
    """
    items.sort(key=_shares_ray, reverse=_IS_PARALLEL)
    for item in items:
        file = f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group("ray" if _shares_ray(item) else file))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Jobs run in this process, unless a test uses `shared_ray` or is marked `ray` or `slow`."""
    is_marked = item.get_closest_marker("ray") or item.get_closest_marker("slow")
    uses_ray = is_marked or _shares_ray(item)
    os.environ["MEMCART_RUNNER"] = "ray" if uses_ray else "in-process"


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    if not (nextitem and _shares_ray(nextitem)):
        _SHARED_RAY.close()


@pytest.fixture(scope="session")
def shared_ray():
    """One real Ray, which runs and studies join. Its workers import their libraries only once."""
    from memcart.jobs.cluster.connection import start_private
    from memcart.jobs.job import Resources

    with _SHARED_RAY:
        _SHARED_RAY.enter_context(start_private(Resources(cpus=2)))
        yield


@pytest.fixture(scope="session")
def fairseq():
    from memcart.models.fairseq.installation import COMMAND, is_installed
    from memcart.models.fairseq.stock import import_fairseq

    if not is_installed():
        pytest.skip(f"needs fairseq: {COMMAND}")
    return import_fairseq()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = "chromium", "chromium-browser", "google-chrome"
    if not (
        path := os.environ.get("MEMCART_TEST_BROWSER")
        or next(filter(None, map(shutil.which, names)), None)
    ):
        pytest.skip("needs Chromium on the PATH, or in MEMCART_TEST_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-3d-apis"])


@pytest.fixture
def installed():
    """The command of a copy that was installed from a wheel, or else of this checkout."""
    from tests.helpers import MEMCART

    return [program] if (program := os.environ.get("MEMCART_TEST_INSTALLED")) else MEMCART


@pytest.fixture
def real_data():
    if not (folder := os.environ.get("MEMCART_TEST_DATA")):
        pytest.skip("MEMCART_TEST_DATA is unset")
    return Path(folder)
