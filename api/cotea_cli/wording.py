"""Figures and times, as people read them."""

from datetime import datetime

from cotea_jobs.views import JobView, ModelView


def figure(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}"


def scores_of(student: JobView | ModelView) -> tuple[str, str]:
    """On the source and the target. `~` marks the estimate that stands in for a measured score."""
    scores, estimate = student.scores, student.estimated_target
    source, target = (scores.source, scores.target) if scores else (None, None)
    is_estimated = target is None and estimate is not None
    return figure(source), f"~{figure(estimate)}" if is_estimated else figure(target)


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
