"""Talking to an S3-compatible server. Its address and credentials come from the AWS_ variables."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import wraps
from typing import ParamSpec, TypeVar

from obstore import exceptions, store

from cotea_core.errors import CoteaError
from cotea_jobs.errors import StoreRefused, StoreUnavailable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

THROTTLING_SECONDS = 60.0
_LONGEST_PAUSE_SECONDS = 8.0
# The client tells what the server answered only in an error's text.
_THROTTLED = re.compile(r"status code: (429|503) ")
_PERMANENT_FAULTS = {
    r"redirect without LOCATION|<Code>(AuthorizationHeaderMalformed|IllegalLocationConstraint)": (
        "s3_wrong_region",
        "The bucket is in another region. Set the server's AWS_REGION to the bucket's.",
    ),
    r"<Code>(ExpiredToken|TokenRefreshRequired)": (
        "s3_credentials_expired",
        "The server's S3 credentials have expired. Restart it and its workers with new ones.",
    ),
    r"<Code>(InvalidAccessKeyId|InvalidToken|SignatureDoesNotMatch)": (
        "s3_credentials_invalid",
        "S3 does not accept the server's credentials. Check its AWS_ variables.",
    ),
    r"<Code>RequestTimeTooSkewed": (
        "s3_clock_wrong",
        "S3 refuses the server's time. Set its clock.",
    ),
    r"<Code>NoSuchBucket": (
        "s3_no_bucket",
        "The bucket does not exist. Create it, or check its name.",
    ),
    r"status code: 40[13] ": (
        "s3_denied",
        "S3 denies the server's credentials access. Let them list, read, write and delete there.",
    ),
}


class _Throttled(StoreUnavailable):
    pass


def connect(url: str) -> store.S3Store:
    """A client for `s3://BUCKET`, or for what lies under `s3://BUCKET/PREFIX`."""
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    with as_store_errors():
        return store.S3Store(
            bucket,
            prefix=prefix.strip("/") or None,
            client_options={
                "allow_http": True,  # It is used only if the operator's endpoint says so.
                "timeout": timedelta(days=1),  # Of a whole transfer, however large.
                "read_timeout": timedelta(minutes=2),
            },
            # About a second in all, so that an outage shows at once. See `retry_when_throttled`.
            retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=20)},
        )


@contextmanager
def as_store_errors() -> Iterator[None]:
    """Raises `StoreUnavailable` for the server's faults, and lets this host's own through."""
    try:
        yield
    except (exceptions.BaseError, OSError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        detail = str(error).partition("\n")[0]
        if reason := permanent_fault(error):
            raise StoreRefused(detail, reason) from None
        raise (_Throttled if _THROTTLED.search(detail) else StoreUnavailable)(detail) from None


def permanent_fault(error: Exception) -> CoteaError | None:
    faults = (fault for sign, fault in _PERMANENT_FAULTS.items() if re.search(sign, str(error)))
    return next((CoteaError(*fault) for fault in faults), None)


def retry_when_throttled(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Repeats the call while S3 asks to slow down, with pauses that grow."""

    @wraps(call)
    def repeat(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        deadline, pause = None, 0.5
        while True:
            try:
                return call(*args, **kwargs)
            except _Throttled:
                deadline = deadline or time.monotonic() + THROTTLING_SECONDS
                if time.monotonic() >= deadline:
                    raise
            time.sleep(random.uniform(pause / 2, pause))  # So that threads do not return together.
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    return repeat
