"""The bodies that the API takes, besides a job. The client reads these too."""

from pydantic import Field

from cotea_core.data.manifest_spec import Manifest
from cotea_core.schema import Schema
from cotea_jobs.views import DEFAULT_ALIAS

NO_MODEL = "none"


class EvaluationSpec(Schema):
    model: str = Field(DEFAULT_ALIAS, min_length=1, max_length=200)
    """An id or alias. An alias is resolved at once."""
    data: Manifest
    """The images to predict. Those with a label or a mask are also scored."""


class AliasMove(Schema):
    expected: str | None = Field(None, pattern=rf"^(model_[0-9a-z]{{1,58}}|{NO_MODEL})$")
    """The id of the model that the alias must point to now, or `none` if it must not exist yet."""
    force: bool = False
    """Move it even to a model that was rejected."""


class AliasTarget(AliasMove):
    model: str = Field(examples=[DEFAULT_ALIAS])
    """A model's id, or an alias that points to it now."""
