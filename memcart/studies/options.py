"""The options that all studies share. The docstring of a field is its text in `--help`."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from memcart.corpus.settings import Count, comma_separated, path_as_text
from memcart.ensemble.settings import Seconds, Settings
from memcart.execution.cluster.resources import Share

T = TypeVar("T")

Several = Annotated[tuple[T, ...], BeforeValidator(comma_separated), Field(title="N,...")]
"""A tuple of values, which the command line gives as a comma-separated list."""
Place = Annotated[str, BeforeValidator(path_as_text)]
"""A path, URI or name, as a string."""
Data = Annotated[Any, BeforeValidator(path_as_text), Field(title="FILE")]
"""Input data: a file or, from Python, also a data frame, a dataset or a list of rows."""
Seeds = Annotated[int, Field(gt=0, le=100)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Running(BaseModel):
    """The options that say where and how a study runs. They do not affect its results."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    out: Place = Field(title="DIR", min_length=1)
    """Folder to write the results to, as a path or URI."""
    cpus_per_model: Count = Settings.cpus_per_model
    gpus_per_model: Annotated[float, Field(ge=0, le=1)] | None = None
    node_wait_seconds: Seconds = Settings.node_wait_seconds
    save_every_seconds: Seconds = Settings.save_every_seconds
    tracking_uri: str | None = None
    log_text: bool = False
    experiment: str = Field(Settings.experiment, min_length=1)

    @property
    def share(self) -> Share:
        """The resources that each job requests."""
        return Share(self.cpus_per_model, self.gpus_per_model, self.node_wait_seconds)


class StudyOptions(Running):
    """The base class of every study's `Options`."""

    seed: int = Field(1, ge=0)
    """Random seed for the samples, the noise and the models."""
    precision: Literal["fp32", "bf16"] = "fp32"
    quoted: bool | None = None
    """Whether double quotes enclose the cells of your tables."""
    encoding: str | None = Field(None, title="NAME")
    """Character encoding of input files that are not Unicode."""
    format: str | None = None
    delimiter: str | None = None
    replace_bad_bytes: bool = False

    @classmethod
    def own_fields(cls) -> dict[str, FieldInfo]:
        """Return the fields that have a command-line option, which are those with a docstring.

        The other fields are set with `--set`.
        """
        fields = sorted(
            cls.model_fields.items(), key=lambda item: item[0] in ("quoted", "encoding")
        )
        return {name: field for name, field in fields if field.description}

    def deciding(self) -> dict[str, Any]:
        """Return the options that affect the results, as JSON values.

        Data that is given as an object instead of a file is represented by the name of its type.
        """
        objects = {
            name: f"a {type(value).__name__}"
            for name, value in self
            if type(self).model_fields[name].annotation is Any and not isinstance(value, str | None)
        }
        return self.model_dump(mode="json", exclude={*Running.model_fields, *objects}) | objects
