"""All that the API takes from torch's side. Importing it takes seconds, so do that late.

Going through one module also keeps two threads from importing torch at once, which can fail.
"""

from cotea_core.inference.predictor import Predictor
from cotea_core.pipeline.check import check_job, dry_run

__all__ = ["Predictor", "check_job", "dry_run"]
