"""The settings that all studies have. A setting's docstring is its line in `--help`."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from memcart.corpus.settings import Count, comma_separated, path_as_text
from memcart.ensemble.settings import Seconds, Settings
from memcart.execution.cluster.resources import Share

T = TypeVar("T")

Several = Annotated[tuple[T, ...], BeforeValidator(comma_separated), Field(title="N,...")]
Place = Annotated[str, BeforeValidator(path_as_text)]
Data = Annotated[Any, BeforeValidator(path_as_text), Field(title="FILE")]
"""A file; in Python also a frame, a dataset or a list of rows."""
Seeds = Annotated[int, Field(gt=0, le=100)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Running(BaseModel):
    """These change no result."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    out: Place = Field(title="DIR", min_length=1)
    """A folder for the results, as a path or URI."""
    cpus_per_model: Count = Settings.cpus_per_model
    gpus_per_model: Annotated[float, Field(ge=0, le=1)] | None = None
    node_wait_seconds: Seconds = Settings.node_wait_seconds
    save_every_seconds: Seconds = Settings.save_every_seconds
    tracking_uri: str | None = None
    log_text: bool = False
    experiment: str = Field(Settings.experiment, min_length=1)

    @property
    def share(self) -> Share:
        return Share(self.cpus_per_model, self.gpus_per_model, self.node_wait_seconds)


class StudyOptions(Running):
    seed: int = Field(1, ge=0)
    """Decides the samples, the noise and the models."""
    precision: Literal["fp32", "bf16"] = "fp32"
    quoted: bool | None = None
    """Whether " encloses the cells of your tables."""
    encoding: str | None = Field(None, title="NAME")
    """For files that are not Unicode."""
    format: str | None = None
    delimiter: str | None = None
    replace_bad_bytes: bool = False

    @classmethod
    def own_fields(cls) -> dict[str, FieldInfo]:
        """Those with an option of their own. The others take `--set`."""
        fields = sorted(cls.model_fields.items(), key=lambda own: own[0] in ("quoted", "encoding"))
        return {name: field for name, field in fields if field.description}

    def deciding(self) -> dict[str, Any]:
        """As JSON. Data that is given as an object, and not as a file, is only named."""
        objects = {
            name: f"a {type(value).__name__}"
            for name, value in self
            if type(self).model_fields[name].annotation is Any and not isinstance(value, str | None)
        }
        return self.model_dump(mode="json", exclude={*Running.model_fields, *objects}) | objects
