"""Figures and times, as people read them."""

from datetime import datetime

from cotea_core.evaluation.report import Decision
from cotea_jobs.views import Headline

_DECISIONS: dict[Decision, str] = {
    "ship": "ship",
    "check": "check (label a few target images, and score it, first)",
    "reject": "reject (do not use this model)",
}


def figure(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}"


def scores_of(student: Headline) -> tuple[str, str]:
    """On the source and the target. An estimate only ever stands in for a measured score."""
    source, target = _measured(student, "source"), _measured(student, "target")
    if target is None and student.estimated_target is not None and student.decision != "reject":
        target = f"~{figure(student.estimated_target)} estimated"
    return source or "-", target or "-"


def _measured(student: Headline, domain: str) -> str | None:
    if (balanced := getattr(student.balanced, domain, None)) is not None:
        return f"{figure(balanced)} balanced"
    score = getattr(student.scores, domain, None)
    return None if score is None else figure(score)


def headline_facts(student: Headline) -> dict[str, str | None]:
    scores = "{} on the source, {} on the target".format(*scores_of(student))
    return {
        "decision": student.decision and _DECISIONS[student.decision],
        student.metric or "score": student.decision and scores,
    }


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
