"""The settings that a command runs with."""

from argparse import Namespace

from pydantic import ValidationError

from cotea_core.errors import CoteaError
from cotea_jobs.settings import Settings


def read_settings(options: Namespace) -> Settings:
    """Reads the settings from the command's options and, failing those, from the environment."""
    given = {name: getattr(options, name, None) for name in Settings.model_fields}
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])
        source = f"--{name.replace('_', '-')}" if given[name] else f"COTEA_{name.upper()}"
        cause = error["msg"].removeprefix("Value error, ")
        raise CoteaError("invalid_setting", f"{source}: {cause}.") from None
