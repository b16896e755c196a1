import pytest

from memcart.uris import hide_secrets, safe_uri


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("http://127.0.0.1:5000/mlflow", "http://127.0.0.1:5000/mlflow"),
        ("http://[::1]:5000", "http://[::1]:5000"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
        ("databricks", "databricks"),
        ("postgresql://alice@db:5432/m?password=SECRET", "postgresql://***@db:5432/m?***"),
        ("postgresql://alice:SECRET/x@db:5432/m", "postgresql://***@db:5432/m"),
        ("postgresql://alice:SECRET?x@db/m", "postgresql://***"),
        ("postgresql://db/m?password=a@SECRET", "postgresql://***"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3DSECRET", "mssql+pyodbc:///?***"),
        ("postgresql://alice:SECRET", "postgresql://***"),
        ("alice:SECRET@server:5000", "***@server:5000"),
        ("postgresql://db/m&password=SECRET", "postgresql://db/m?***"),
        ("http://SECRET@server", "http://***@server"),
        ("http://server/#SECRET", "http://server/?***"),
    ],
)
def test_only_the_safe_parts_are_shown(uri, shown):
    assert safe_uri(uri) == shown


def test_a_piece_of_a_secret_in_a_message_is_hidden():
    uri = "postgresql://alice:Top%2FSecret/x@db/m"
    message = hide_secrets(f"Cannot open {uri}: the port 'Top/Secret' is not a number", uri)
    assert message == "Cannot open postgresql://***@db/m: the port '***/***' is not a number"
