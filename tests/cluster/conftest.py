from dataclasses import dataclass

import pytest
import yaml

import memcart
from memcart.storage.location import Location
from tests.generated import cipher_pairs, write_tsv
from tests.services import mlflow_server, s3_mock


@dataclass
class Services:
    folder: object
    env: dict
    tracking_uri: str
    config: list
    """The arguments for a run of four models, each long enough to be caught in mid-training."""


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    settings = {
        "corpus": "s3://maps/corpus/{src}-{tgt}.tsv",
        "langs": "xx-yy",
        "models": 4,
        "preset": "smoke",
        "shard_size": 150,
        "save_every_seconds": 0.5,
        "model": {"dropout": 0.1},
        "training": {"epochs": 100, "max_updates": 400, "batch_tokens": 256},
    }
    (folder / "run.yaml").write_text(yaml.safe_dump(settings))
    with s3_mock(folder) as env, mlflow_server(folder) as uri:
        env["MLFLOW_TRACKING_URI"] = uri
        yield Services(folder, env, uri, ["--config", folder / "run.yaml"])


@pytest.fixture(scope="module")
def services(servers):
    """The servers, with this process pointed at them and the corpus in the bucket."""
    with pytest.MonkeyPatch.context() as patched:
        for name, value in servers.env.items():
            patched.setenv(name, value)
        corpus = write_tsv(servers.folder / "xx-yy.tsv", cipher_pairs(400, 20))
        Location.of("s3://maps/corpus/xx-yy.tsv").upload(corpus)
        yield servers


@pytest.fixture(scope="session")
def undisturbed(servers):
    """The same run on one machine, from a disk to a disk."""
    corpus = write_tsv(servers.folder / "local.tsv", cipher_pairs(400, 20))
    out = servers.folder / "undisturbed"
    options = {"tracking_uri": f"sqlite:///{out}.db", "settings": {"save_every_seconds": 9999}}
    memcart.run(corpus, out=out, config=servers.config[1], **options)
    return out
