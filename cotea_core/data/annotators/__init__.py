"""What differs between tasks in reading data: how images are annotated."""

from cotea_core.data.annotators.base import Annotator
from cotea_core.data.annotators.labels import LabelAnnotator
from cotea_core.data.annotators.masks import MaskAnnotator

__all__ = ["ANNOTATORS", "Annotator"]

ANNOTATORS: dict[str, type[Annotator]] = {
    "classification": LabelAnnotator,
    "segmentation": MaskAnnotator,
}
