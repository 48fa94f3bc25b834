"""Running one stage, or a whole job in this process."""

import errno
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from cotea_core.checks import check_job
from cotea_core.errors import CoteaError
from cotea_core.evaluation.report import Report
from cotea_core.hardware import use_threads
from cotea_core.pipeline.export import export
from cotea_core.pipeline.prepare import prepare
from cotea_core.pipeline.stage import Stage
from cotea_core.pipeline.student import student
from cotea_core.pipeline.teachers import source_teacher, target_teacher
from cotea_core.spec import JobSpec
from cotea_core.stages import BUNDLE_FOLDER, REPORT_FILE, StageContext, stage_graph

_STAGES: dict[str, Callable[[Stage], None]] = {
    function.__name__: function
    for function in (prepare, source_teacher, target_teacher, student, export)
}


def run_stage(
    name: str, spec: JobSpec, inputs: Mapping[str, Path], output: Path, context: StageContext
) -> None:
    """Reads the folders of the stages that `stage_graph` names, and fills the empty `output`."""
    use_threads(context.threads)
    try:
        _STAGES[name](Stage(spec, inputs, output, context))
    except (MemoryError, RuntimeError) as error:
        # The CPU's allocator raises a plain RuntimeError.
        known = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not known and "can't allocate memory" not in str(error):
            raise
        raise CoteaError(
            "out_of_memory",
            f"{name} ran out of memory. Lower training.batch_size or training.image_size.",
        ) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise CoteaError(
            "disk_full", f"The disk filled up during {name}. Free some space, then retry."
        ) from error


def run_job(spec: JobSpec, folder: Path | str, context: StageContext | None = None) -> Report:
    """Runs every stage, and leaves `report.json` and `bundle/` in `folder`."""
    folder, context = Path(folder), context or StageContext()
    if any((folder / name).exists() for name in (BUNDLE_FOLDER, REPORT_FILE)):
        raise CoteaError("output_exists", "The folder already holds a model. Choose another.")
    check_job(spec, context.access, context.models)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        for name, needs in stage_graph(spec).items():
            context.monitor.stage_started(name)
            Path(scratch, name).mkdir()
            inputs = {need: Path(scratch, need) for need in needs}
            run_stage(name, spec, inputs, Path(scratch, name), context)
        for result in (BUNDLE_FOLDER, REPORT_FILE):
            Path(scratch, "export", result).rename(folder / result)
    return Report.model_validate_json((folder / REPORT_FILE).read_bytes())
