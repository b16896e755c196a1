"""The mirroring of result folders to MLflow."""
