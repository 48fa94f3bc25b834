"""The accuracy runner's results, as Markdown tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

PROBE = "linear probe"
Row = dict[str, Any]

_DOMAINS = ("source", "target", "expanded")


def print_tables(rows: list[Row]) -> None:
    for shift, shifted in _grouped(rows, lambda row: row["shift"]).items():
        print(f"\nTarget shift: {shift}. Source / target / expanded, mean over tasks and seeds.\n")
        _print_models(shifted)
    trained = [row for row in rows if row["teacher"] != PROBE]
    print("\nEach student against the source teacher: the worst task (and single run).\n")
    _print_harm(trained)
    print(f"\nMean absolute error of the estimate: {_estimate_error(trained)}")
    print("Decisions:", dict(Counter(row["verdict"]["decision"] for row in trained)))


def _print_models(rows: list[Row]) -> None:
    by_teacher = _grouped(rows, lambda row: row["teacher"])
    probes = by_teacher.pop(PROBE)
    students = list(_grouped(next(iter(by_teacher.values())), lambda row: row["student"]))
    _header("Teacher", "Alone", *(f"Student: {name}" for name in students), "Teacher's CPU s")
    blanks = [""] * (len(students) + 1)
    _line(PROBE, _means(probes, PROBE), *blanks)
    _line("source only", _means(next(iter(by_teacher.values())), "source_teacher"), *blanks)
    for teacher, taught in by_teacher.items():
        by_student = _grouped(taught, lambda row: row["student"])
        seconds = fmean(row["cpu_seconds"] for row in taught)
        cells = (_means(by_student[name], "student") for name in students)
        _line(teacher, _means(taught, "target_teacher"), *cells, f"{seconds:.1f}")


def _print_harm(rows: list[Row]) -> None:
    _header("Teacher", "Student", "Shift", "On the source", "On the target", "Estimate's error")
    for key, group in _grouped(rows, lambda r: (r["teacher"], r["student"], r["shift"])).items():
        tasks, cells = _grouped(group, lambda row: row["task"]).values(), []
        for domain in ("source", "target"):
            gains = [[_gain(row, domain) for row in task] for task in tasks]
            cells.append(f"{min(map(fmean, gains)):+.1f} ({min(map(min, gains)):+.1f})")
        _line(*key, *cells, _estimate_error(group))


def _gain(row: Row, domain: str) -> float:
    return float(row["scores"]["student"][domain] - row["scores"]["source_teacher"][domain])


def _estimate_error(rows: list[Row]) -> str:
    errors = [
        abs(estimate - row["scores"]["student"]["target"])
        for row in rows
        if (estimate := row["verdict"]["estimated_target"]) is not None
    ]
    return (
        f"{fmean(errors):.1f} (given in {len(errors)} of {len(rows)})" if errors else "none given"
    )


def _means(rows: list[Row], model: str) -> str:
    return " / ".join(f"{fmean(row['scores'][model][d] for row in rows):.1f}" for d in _DOMAINS)


def _grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _header(*titles: str) -> None:
    _line(*titles)
    print("|---" * len(titles) + "|")


def _line(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")
