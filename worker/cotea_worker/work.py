"""What each stage asks of the core, and what the database is told of it. Imports torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cotea_core.pipeline import run_stage
from cotea_core.scoring.run import score_model
from cotea_core.spec import JobSpec
from cotea_core.stages import BUNDLE_FOLDER, REPORT_FILE, StageContext
from cotea_jobs.resources.models import inspect_bundle
from cotea_jobs.schemas.assignment import EXPORT_STAGE, SCORE_STAGE, RunResult
from cotea_jobs.schemas.bodies import EvaluationSpec, Headline


def do_work(
    stage: str,
    spec: dict[str, Any],
    inputs: Mapping[str, Path],
    output: Path,
    context: StageContext,
) -> tuple[Path, RunResult | None]:
    """Runs a stage. Returns the folder to store and, from a last stage, the result."""
    if stage == SCORE_STAGE:
        return output, _evaluate(EvaluationSpec.model_validate(spec), output, context)
    run_stage(stage, JobSpec.model_validate(spec), inputs, output, context)
    return _exported(output) if stage == EXPORT_STAGE else (output, None)


def _exported(output: Path) -> tuple[Path, RunResult]:
    report = json.loads((output / REPORT_FILE).read_bytes())
    model = inspect_bundle(bundle := output / BUNDLE_FOLDER)
    headline = model.model_dump(mode="json", include=set(Headline.model_fields))
    return bundle, RunResult(report, headline, model)


def _evaluate(spec: EvaluationSpec, output: Path, context: StageContext) -> RunResult:
    bundle = context.models[spec.model]
    scoring = score_model(
        bundle, spec.data, output, context.access, context.monitor, context.threads
    )
    summary = scoring.model_dump(include={"images", "labelled", "unreadable", "warnings"})
    if found := scoring.measurement:
        summary |= {"metric": found.metric, "score": found.score}
        summary["interval"] = None if found.low is None else (found.low, found.high)
    return RunResult(scoring.model_dump(mode="json"), summary)
