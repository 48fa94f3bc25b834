"""The operator's log: one line per record, with the job's id and without secrets."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime
from urllib.parse import unquote

from pydantic import SecretStr

from cotea_jobs.errors import printable
from cotea_jobs.settings import Settings

_FIELDS = ("job_id", "stage", "attempt", "event")
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN", "PGPASSWORD")
_PASSWORD = re.compile(r"(?:://[^/:@\s]*:|[?&]password=)((?<=:)\S+(?=@)|(?<==)[^&\s]+)")
# Hiding a short one, such as `cotea`, would mangle the log and so give it away.
_SHORTEST_SECRET = 8
_HIDDEN = "***"


def start_logging(settings: Settings) -> None:
    style = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(settings, as_json=style == "json"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in ("cotea_api", "cotea_cli", "cotea_jobs", "cotea_worker"):
        logging.getLogger(package).setLevel(logging.INFO)


def hide_secrets(text: str, settings: Settings) -> str:
    values = [value.get_secret_value() for _, value in settings if isinstance(value, SecretStr)]
    passwords = [password for value in values for password in _PASSWORD.findall(value)]
    secrets = [value for value in values if "://" not in value]
    secrets += [*passwords, *map(unquote, passwords)]
    secrets += [os.environ.get(name, "") for name in _SECRET_VARIABLES]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _HIDDEN)
    return _PASSWORD.sub(lambda found: found[0].removesuffix(found[1]) + _HIDDEN, text)


class LogFormatter(logging.Formatter):
    def __init__(self, settings: Settings, *, as_json: bool) -> None:
        super().__init__()
        self._settings, self._as_json = settings, as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        about = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        message = hide_secrets(record.getMessage(), self._settings)
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        trace = hide_secrets(trace, self._settings)
        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            tail = {"traceback": trace} if trace else {}
            return json.dumps({**head, **about, "message": message, **tail})
        about.pop("event", None)
        subject = ".".join(map(str, about.values())) or record.name
        first = f"{time} {record.levelname} {subject}: {message}"
        return "\n    ".join(map(printable, [first, *trace.splitlines()]))
