"""Reports, evaluations and dry runs, on a terminal."""

from cotea_cli.output.terminal import Terminal, counted, figure
from cotea_core.schemas.data_summary import DataSummary, SplitSummary, Validation
from cotea_core.schemas.report import METRIC_WORDS, Report
from cotea_jobs.schemas.bodies import EvaluationDetail

_MOST_CLASSES_SHOWN = 50


def show_report(terminal: Terminal, report: Report) -> None:
    verdict = report.verdict
    terminal.say(verdict.summary, "bold red" if verdict.decision == "reject" else "bold")
    for each in verdict.warnings:
        terminal.say(f"warning: {each.message}", "yellow")
    for warning in report.data.warnings:
        terminal.say(f"note: {warning}", "yellow")
    if report.served:
        terminal.say(report.served.summary, "dim")
    terminal.say()
    rows = [(name.replace("_", " "), scores) for name, scores in report.scores]
    if report.balanced:
        rows.insert(0, ("student, balanced", report.balanced))
    terminal.table(
        (f"{report.metric}, %", ">source", ">target", ">expanded"),
        ((name, *map(figure, (each.source, each.target, each.expanded))) for name, each in rows),
    )


def show_evaluation(terminal: Terminal, evaluation: EvaluationDetail) -> None:
    images, measured = counted(evaluation.images or 0, "image"), evaluation.measurement
    for warning in evaluation.warnings:
        terminal.say(f"warning: {warning}", "yellow")
    if measured is None:
        terminal.say(f"{evaluation.model} predicted {images}. None has a label to score it on.")
        return
    interval = f" (95% interval {figure(measured.low)} to {figure(measured.high)})"
    terminal.say(
        f"{measured.metric} {measured.score:.1f}%{'' if measured.low is None else interval}, "
        f"on {measured.images:,} of {images}, for {evaluation.model}",
        "bold",
    )
    terminal.say()
    present = [each for each in measured.per_class if each.score is not None]
    if len(present) > _MOST_CLASSES_SHOWN:
        present = sorted(present, key=lambda each: each.score or 0)[:_MOST_CLASSES_SHOWN]
        terminal.say(f"The {_MOST_CLASSES_SHOWN} weakest classes; --json has them all.")
    words = METRIC_WORDS[measured.metric]
    terminal.table(
        ("class", f">{words.unit}", f">{words.class_score}", ">precision"),
        ((c.label, f"{c.support:,}", figure(c.score), figure(c.precision)) for c in present),
    )


def show_validation(terminal: Terminal, result: Validation) -> None:
    summary = result.summary
    if summary.splits:
        _show_counts(terminal, summary)
    notes = [*summary.warnings, *(f"{each.field}: {each.message}" for each in result.skipped)]
    if summary.source_test_held_out:
        notes.append("source.test is held out of source.train.")
    if scaling := summary.value_ranges and summary.value_ranges.describe():
        notes.append(scaling)
    for note in notes:
        terminal.say(f"note: {note}", "yellow")
    for problem in result.problems:
        terminal.say(f"{problem.field or 'job'}: {problem.message} [{problem.code}]", "red")
    total = counted(len(result.problems), "problem") if result.problems else "No problems"
    terminal.say(f"{total}.", "bold")


def _show_counts(terminal: Terminal, summary: DataSummary) -> None:
    splits, names = summary.splits.values(), summary.classes[:_MOST_CLASSES_SHOWN]
    rows = list(zip(names, *(_counts(split, names, summary.unit) for split in splits), strict=True))
    if (more := len(summary.classes) - _MOST_CLASSES_SHOWN) > 0:
        rows.append((f"{more:,} more, in --json", *("" for _ in splits)))
    rows.append(("all images", *(f"{split.images:,}" for split in splits)))
    terminal.table((summary.unit, *(f">{split.field}" for split in summary.splits)), rows)
    terminal.say()


def _counts(split: SplitSummary, names: list[str], unit: str) -> list[str]:
    if split.per_class is None:
        return ["-"] * len(names)
    counts, total = [split.per_class.get(name, 0) for name in names], sum(split.per_class.values())
    return [f"{n / (total or 1):.2%}" if unit == "pixels" else f"{n:,}" for n in counts]
