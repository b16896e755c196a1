"""The options that all studies share. The docstring of a field is its text in `--help`."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from memcart.config import JobSettings
from memcart.corpus.settings import comma_separated, path_as_text

T = TypeVar("T")

Several = Annotated[tuple[T, ...], BeforeValidator(comma_separated), Field(title="N,...")]
"""A tuple of values, which the command line gives as a comma-separated list."""
Place = Annotated[str, BeforeValidator(path_as_text)]
"""A path, URI or name, as a string."""
Data = Annotated[Any, BeforeValidator(path_as_text), Field(title="FILE")]
"""Input data: a file or, from Python, also a data frame, a dataset or a list of rows."""
Seeds = Annotated[int, Field(gt=0, le=100)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class StudyOptions(BaseModel, JobSettings, frozen=True):
    """The base class of every study's `Options`."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    out: Place = Field(title="DIR", min_length=1)
    """Folder to write the results to, as a path or URI."""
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
    def list_command_fields(cls) -> dict[str, FieldInfo]:
        """Return the fields that have a command-line option, which are those with a docstring.

        The other fields are set with `--set`.
        """
        fields = sorted(
            cls.model_fields.items(), key=lambda item: item[0] in ("quoted", "encoding")
        )
        return {name: field for name, field in fields if field.description}

    def dump_result_options(self) -> dict[str, Any]:
        """Return the options that affect the results, as JSON values.

        Data that is given as an object instead of a file is represented by the name of its type.
        """
        objects = {
            name: f"a {type(value).__name__}"
            for name, value in self
            if type(self).model_fields[name].annotation is Any and not isinstance(value, str | None)
        }
        excluded = {"out", *JobSettings.__annotations__, *objects}
        return self.model_dump(mode="json", exclude=excluded) | objects
