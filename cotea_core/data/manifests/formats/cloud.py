"""The JSON Lines of SageMaker Ground Truth and of Vertex AI."""

from collections.abc import Iterator
from typing import Any

from cotea_core.data.files.problems import error_at, quoted
from cotea_core.data.manifests.class_map import ClassRow, legend_of
from cotea_core.data.manifests.formats.jsonl import read_objects, value_of
from cotea_core.data.manifests.records import Reading, Record
from cotea_core.errors import Problem
from cotea_core.schemas.labels import number_of
from cotea_core.schemas.manifest import parse_colour

SAGEMAKER_IMAGE_KEY = "source-ref"
_METADATA = "-metadata"
VERTEX_IMAGE_KEY = "imageGcsUri"


def read_sagemaker(name: str, reading: Reading) -> Iterator[Record | Problem]:
    given = reading.annotation_column
    option = reading.annotations.column_option
    rows: set[ClassRow] = set()
    attributes = {given} if given else set()
    for row in read_objects(name, reading):
        if isinstance(row, Problem):
            yield row
            continue
        line, values = row
        if reading.labelled and not given:
            attributes |= _attributes(values)
        if len(attributes) > 1:
            cause = f"Any of {quoted(sorted(attributes))} could be the label. Set `{option}`."
            raise error_at("ambiguous_column", cause, name, line)
        label = _label(values, *attributes) if attributes else None
        if reading.labelled and attributes:
            rows |= _colour_map(value_of(values, min(attributes) + _METADATA))
        yield reading.record(value_of(values, SAGEMAKER_IMAGE_KEY), label, None, name, line)
    if rows:
        reading.legend = legend_of(sorted(rows, key=str), name, renamable=False)


def _attributes(values: dict[str, Any]) -> set[str]:
    """The labelling jobs, which users name; a manifest written by hand has no metadata."""
    described = {key.removesuffix(_METADATA) for key in values if key.endswith(_METADATA)}
    return described or {key for key in values if key != SAGEMAKER_IMAGE_KEY}


def _label(values: dict[str, Any], attribute: str) -> object:
    label, metadata = value_of(values, attribute), value_of(values, attribute + _METADATA)
    if isinstance(label, list) and isinstance(names := value_of(metadata, "class-map"), dict):
        return [names.get(str(number), number) for number in label]
    # Beside metadata, a number is only an index: it must not become a class of its own.
    is_index = metadata is not None and isinstance(label, int)
    return value_of(metadata, "class-name") or (None if is_index else label)


def _colour_map(metadata: object) -> set[ClassRow]:
    """A mask's classes. Each line may list only those that its mask has."""
    entries = value_of(metadata, "internal-color-map")
    return {
        ClassRow(str(name), value, parse_colour(value_of(entry, "hex-color")))
        for key, entry in (entries.items() if isinstance(entries, dict) else ())
        if (name := value_of(entry, "class-name")) and (value := number_of(key)) is not None
    }


def read_vertex(name: str, reading: Reading) -> Iterator[Record | Problem]:
    for row in read_objects(name, reading):
        if isinstance(row, Problem):
            yield row
            continue
        line, values = row
        annotations = value_of(values, "classificationAnnotation") or value_of(
            values, "classificationAnnotations"
        )
        if not isinstance(annotations, list):
            annotations = [annotations]
        labels = [value_of(annotation, "displayName") for annotation in annotations]
        tags = value_of(values, "dataItemResourceLabels")
        split = value_of(tags, "aiplatform.googleapis.com/ml_use")
        yield reading.record(value_of(values, VERTEX_IMAGE_KEY), labels, split, name, line)
