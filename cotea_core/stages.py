"""A job's stages, and what whoever runs them provides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cotea_core.data.files.access import DataAccess
from cotea_core.progress import Monitor
from cotea_core.spec import JobSpec

# What the `export` stage leaves in its folder.
REPORT_FILE = "report.json"
BUNDLE_FOLDER = "bundle"

# The stages that gain nothing from a GPU.
CPU_ONLY_STAGES = frozenset({"export"})


def stage_graph(spec: JobSpec) -> dict[str, tuple[str, ...]]:
    """Each stage with the stages whose folders it reads, in an order that can be run."""
    teachers = tuple(f"{role}_teacher" for role, stored in spec.teachers if stored is None)
    return {
        "prepare": (),
        **dict.fromkeys(teachers, ("prepare",)),
        "student": ("prepare", *teachers),
        "export": ("prepare", *teachers, "student"),
    }


@dataclass(frozen=True)
class StageContext:
    access: DataAccess = field(default_factory=DataAccess)
    monitor: Monitor = field(default_factory=Monitor)
    models: Mapping[str, Path] = field(default_factory=dict)
    """This holds the bundle of each name in the job's `teachers`. Only `prepare` reads them."""
    cache_folder: Path | None = None
    """This keeps frozen layers' features across jobs. Processes on one host may share it."""
    cache_bytes: int = 20 * 2**30
    checkpoint_file: Path | None = None
    """Checkpoints are saved to this file, if one is given."""
    checkpoint_seconds: float = 60
    resume_from: Path | None = None
    """The stage resumes from this checkpoint of an earlier attempt."""
    threads: int | None = None
    """None uses every core that the process is allowed."""
