import shutil

import pytest


@pytest.fixture(scope="module")
def run(mapped, tmp_path_factory):
    """A copy of `mapped` that may be written to, without its MLflow store's link to the first."""
    unlogged = shutil.ignore_patterns("mlflow*", "mlartifacts")
    return shutil.copytree(mapped, tmp_path_factory.mktemp("copy") / "ciphers", ignore=unlogged)


@pytest.fixture
def refused(capsys):
    """The message of a command that must end with status 2."""
    import memcart

    def command(*arguments):
        with pytest.raises(SystemExit, match="2"):
            memcart.command(*arguments)
        return capsys.readouterr().err

    return command
