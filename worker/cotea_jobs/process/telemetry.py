"""Keeps the dependencies from reporting home."""

import os

_SWITCHES = ("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY")


def switch_off_telemetry() -> None:
    """Opts this process and its children out. Call it before the libraries are imported."""
    os.environ.update(dict.fromkeys(_SWITCHES, "1"))
