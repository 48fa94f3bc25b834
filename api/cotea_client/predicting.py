"""Predicting any number of images, a few at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from cotea_client.connection import Connection, ServerError
from cotea_client.files import cannot_read
from cotea_core.errors import CoteaError, Problem
from cotea_core.schemas.predictions import MaskPrediction, Prediction
from cotea_jobs.schemas.bodies import ErrorView, Failure, Predictions

Image = Path | str | bytes
Result = Prediction | MaskPrediction | Failure

_BATCH_IMAGES = 32
_BATCH_BYTES = 8 * 2**20
# The server decodes one batch while it computes the other.
_IN_FLIGHT = 2


class PredictionStream:
    """A result for each image, in order, as they arrive."""

    def __init__(
        self, connection: Connection, images: Iterable[Image], model: str, overlay: bool
    ) -> None:
        self._connection, self._images, self._overlay = connection, images, overlay
        self._is_pinned = False
        self.model = model
        """The model's name, and from the first answer on its id, so a moved alias does no harm."""

    def __iter__(self) -> Iterator[Result]:
        pending: deque[Future[list[Result]]] = deque()
        pool = ThreadPoolExecutor(_IN_FLIGHT)
        try:
            for batch in _batches(self._images):
                if not self._is_pinned:
                    yield from self._answer(batch)
                    continue
                pending.append(pool.submit(self._answer, batch))
                if len(pending) > _IN_FLIGHT:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _answer(self, batch: list[bytes | Failure]) -> list[Result]:
        readable = [image for image in batch if isinstance(image, bytes)]
        answers = iter(self._ask(readable) if readable else ())
        return [next(answers) if isinstance(image, bytes) else image for image in batch]

    def _ask(self, images: list[bytes]) -> list[Result]:
        files = [("file", ("image", image)) for image in images]
        query = {"model": self.model, "overlay": self._overlay or None}
        try:
            answer = self._connection.call(Predictions, "POST", "predict", query=query, files=files)
        except ServerError as error:
            if error.code == "no_readable_image":
                return [_failure(problem) for problem in error.problems]
            if error.status != 413:
                raise
            if len(images) == 1:
                return [_failure(error)]
            half = len(images) // 2
            return self._ask(images[:half]) + self._ask(images[half:])
        self.model, self._is_pinned = answer.model, True
        return list(answer.predictions)


def none_readable(images: Iterable[Image], failures: Iterable[Failure]) -> ServerError:
    """The refusal that one request with all of the images would have got."""
    problems = [
        Problem(
            code=failure.error.code,
            message=failure.error.message,
            file=f"image {index}" if isinstance(image, bytes) else str(image),
        )
        for index, (image, failure) in enumerate(zip(images, failures, strict=True))
    ]
    message = f"No image could be read. {problems[0].message}"
    return ServerError(422, ErrorView(code="no_readable_image", message=message, problems=problems))


def _batches(images: Iterable[Image]) -> Iterator[list[bytes | Failure]]:
    batch: list[bytes | Failure] = []
    size = 0
    for content in map(_content, images):
        batch.append(content)
        size += len(content) if isinstance(content, bytes) else 0
        if len(batch) == _BATCH_IMAGES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _content(image: Image) -> bytes | Failure:
    if isinstance(image, bytes):
        return image
    try:
        return Path(image).read_bytes()
    except OSError as error:
        return _failure(cannot_read(image, error))


def _failure(cause: CoteaError | Problem) -> Failure:
    return Failure(error=ErrorView(code=cause.code, message=cause.message))
