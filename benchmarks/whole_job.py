"""A default job from submit to `succeeded`, twice, beside a script that fits a linear probe.

python -m benchmarks.whole_job --data pacs
"""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.servers import cotea, job_of, task_parser, train


def main() -> None:
    parser = task_parser(__doc__)
    parser.add_argument(
        "--home", type=Path, help="a new folder in which to leave the server's home"
    )
    args = parser.parse_args()
    if args.home and args.home.exists():
        parser.error("--home must be new, or the first job would not be cold")

    started = time.monotonic()
    domains = [str(args.data / name) for name in (args.source, args.target)]
    script = [sys.executable, "-m", "benchmarks.baselines.linear_probe", *domains]
    accuracy = " / ".join(subprocess.check_output(script, text=True).split())
    baseline = time.monotonic() - started
    print("| Run | Seconds | Ratio | Source / target | Served |")
    print("|---" * 5 + "|")
    print(f"| The script | {baseline:.1f} | | {accuracy} | |", flush=True)

    with cotea(args.data, args.home) as server, server.client() as client:
        for name in ("A job, cold caches", "A second job"):
            started = time.monotonic()
            job = train(client, job_of(args))
            seconds, report = time.monotonic() - started, client.report(job.id)
            scores = report.scores.student
            print(
                f"| {name} | {seconds:.1f} | {seconds / baseline:.2f} "
                f"| {scores.source:.1f} / {scores.target:.1f} | {report.served.summary} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
