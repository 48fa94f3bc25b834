"""The base of everything that users write."""

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    """A model that refuses unknown fields, so that a typo cannot silently become a default."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
