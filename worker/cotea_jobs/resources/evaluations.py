"""Evaluations: a stored model, applied to one manifest."""

from sqlalchemy.orm import Session

from cotea_core.data.dataset.scoring_set import check_for_model
from cotea_jobs.backend import Backend
from cotea_jobs.db.tables import Documents, Job, Kind, is_model_id
from cotea_jobs.errors import Conflict
from cotea_jobs.resources.models import describe_model, find_model
from cotea_jobs.resources.references import (
    datasets_in,
    describe_origin,
    names_local_files,
    open_references,
)
from cotea_jobs.resources.runs import Runs
from cotea_jobs.schemas.assignment import SCORE_STAGE
from cotea_jobs.schemas.bodies import EvaluationDetail, EvaluationSpec, EvaluationView, Page, Status

EVALUATIONS = Runs(Kind.EVALUATION, EvaluationView)


def submit_evaluation(backend: Backend, spec: EvaluationSpec) -> EvaluationView:
    """Checks the manifest, which may be slow, and queues the evaluation unless it would fail."""
    with backend.database.read() as session:
        model = describe_model(find_model(session, spec.model))
    with open_references(backend, [], datasets_in(spec.data)) as (access, _):
        check_for_model(spec.data, model, access)
    spec = spec.model_copy(update={"model": model.id})
    with backend.database.write() as session:
        return create_evaluation(session, spec)


def create_evaluation(session: Session, spec: EvaluationSpec) -> EvaluationView:
    model = find_model(session, spec.model)
    data = describe_origin(session, spec.data)
    job = Job(
        summary={"task": model.info["task"], "model": model.id, "data": data},
        documents=Documents(spec=spec.model_dump(mode="json") | {"model": model.id}),
        models=[model.id],
        datasets=datasets_in(spec.data),
        needs_data_root=names_local_files(spec.data),
    )
    return EVALUATIONS.describe(session, EVALUATIONS.queue(session, job, {SCORE_STAGE: ()}))


def list_evaluations(
    session: Session, status: Status | None, model: str | None, limit: int, offset: int
) -> Page[EvaluationView]:
    if model is None:
        return EVALUATIONS.page(session, status, limit, offset)
    model_id = model if is_model_id(model) else find_model(session, model).id  # It may be deleted.
    is_of_model = Job.summary["model"].as_string() == model_id
    return EVALUATIONS.page(session, status, limit, offset, is_of_model)


def detail_evaluation(session: Session, evaluation_id: str) -> EvaluationDetail:
    job = EVALUATIONS.find(session, evaluation_id)
    view = EVALUATIONS.describe(session, job)
    return EvaluationDetail.model_validate(dict(view) | (job.documents.report or {}))


def predictions_key(session: Session, evaluation_id: str) -> str:
    """The artifact key of the folder that holds an evaluation's predictions."""
    job = EVALUATIONS.find(session, evaluation_id)
    if (key := job.stages[-1].output_key) is None:
        message = f"It has predictions once it has succeeded. Its status is {job.status}."
        raise Conflict("no_predictions", message)
    return key
