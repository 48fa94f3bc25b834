"""Keeps the dependencies from reporting home."""

import os

_SWITCHES = ("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY")


def switch_off_telemetry() -> None:
    """Call before they are imported. It holds for every process that this one starts."""
    os.environ.update(dict.fromkeys(_SWITCHES, "1"))
