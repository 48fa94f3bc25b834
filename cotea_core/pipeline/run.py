"""Running one stage, or a whole job in this process."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from cotea_core.data.dataset.job_manifests import JobManifests
from cotea_core.errors import CoteaError, is_disk_full
from cotea_core.networks.device import explaining_out_of_memory, use_threads
from cotea_core.pipeline.artifacts import DEVICE_FILE, Stage
from cotea_core.pipeline.check import check_job
from cotea_core.pipeline.export import export
from cotea_core.pipeline.prepare import prepare
from cotea_core.pipeline.train import source_teacher, student, target_teacher
from cotea_core.schemas.report import Report
from cotea_core.spec import JobSpec
from cotea_core.stages import BUNDLE_FOLDER, REPORT_FILE, StageContext, stage_graph

_STAGES: dict[str, Callable[[Stage], None]] = {
    "prepare": prepare,
    "source_teacher": source_teacher,
    "target_teacher": target_teacher,
    "student": student,
    "export": export,
}
# They take no training steps, so the size of a batch is nothing to them.
_INFERENCE_STAGES = ("prepare", "export")


def run_stage(
    name: str,
    spec: JobSpec,
    inputs: Mapping[str, Path],
    output: Path,
    context: StageContext,
    manifests: JobManifests | None = None,
) -> None:
    """Reads the folders of the stages that `stage_graph` names, and fills the empty `output`."""
    use_threads(context.threads)
    stage = Stage(spec, inputs, output, context, manifests)
    context.monitor.device_chosen(stage.device.type)
    remedy = "lower training.batch_size or training.image_size"
    if name in _INFERENCE_STAGES:
        remedy = "choose a lower training.image_size or a smaller backbone"
    try:
        with explaining_out_of_memory(name, remedy):
            _STAGES[name](stage)
        (output / DEVICE_FILE).write_text(stage.device.type)
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise CoteaError(
            "disk_full", f"The disk filled up during {name}. Free some space, then retry."
        ) from error


def run_job(spec: JobSpec, folder: Path | str, context: StageContext | None = None) -> Report:
    """Runs every stage, and leaves `report.json` and `bundle/` in `folder`."""
    folder, context = Path(folder), context or StageContext()
    if any((folder / name).exists() for name in (BUNDLE_FOLDER, REPORT_FILE)):
        raise CoteaError("output_exists", "The folder already holds a model. Choose another.")
    manifests: JobManifests | None = check_job(spec, context.access, context.models)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        for name, needs in stage_graph(spec).items():
            context.monitor.stage_started(name)
            Path(scratch, name).mkdir()
            inputs = {need: Path(scratch, need) for need in needs}
            run_stage(name, spec, inputs, Path(scratch, name), context, manifests)
            manifests = None  # Only the first stage needs them, and they can be large.
        for result in (BUNDLE_FOLDER, REPORT_FILE):
            Path(scratch, "export", result).rename(folder / result)
    return Report.model_validate_json((folder / REPORT_FILE).read_bytes())
