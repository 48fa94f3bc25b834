"""Status calls and /predict while a job trains on the same cores, then ten times overload.

python -m benchmarks.under_load --data pacs
"""

import asyncio
import time
from pathlib import Path

import psutil

from benchmarks.load import Measured, at_rate, request, uploads, with_clients
from benchmarks.servers import Server, cotea, job_of, task_parser, train

# It trains a whole backbone, on every core, for far longer than the measurement.
LONG_JOB = {
    "preset": "paper",
    "backbone": "resnet18.tv_in1k",
    "uda_method": "mcc",
    "training": {"steps": 100_000},
}


async def with_status(
    server: Server, job: str, images: list[bytes], seconds: float
) -> tuple[Measured, Measured]:
    status = at_rate(server.port, [request("GET", f"/jobs/{job}")], 20, seconds)
    return await asyncio.gather(status, with_clients(server.port, images, 16, seconds))


def main() -> None:
    parser = task_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="of each measurement")
    parser.add_argument("--home", type=Path, help="a server's home, whose cache shortens training")
    args = parser.parse_args()

    with cotea(args.data, args.home) as server, server.client() as client:
        finished = train(client, job_of(args))
        images = uploads(args, f"/predict?model={finished.model}")
        asyncio.run(with_clients(server.port, images, 16, 1))
        _, idle = asyncio.run(with_status(server, finished.id, images, args.seconds))
        print(f"Idle: {idle.rate:.1f} predictions/s", flush=True)

        job = client.submit(job_of(args, **LONG_JOB))
        try:
            for seen in client.watch(job.id):
                if any(stage.progress for stage in seen.stages[1:]):
                    break
            status, busy = asyncio.run(with_status(server, job.id, images, args.seconds))
            if client.job(job.id).status != "running":
                raise SystemExit("The job did not run throughout the measurement.")
        finally:
            client.cancel(job.id)
        client.wait(job.id)
        print(
            f"While a job trains: {busy.rate:.1f} predictions/s, {busy.rate / idle.rate:.2f} of "
            f"idle; status calls take {status.percentile(99):.0f} ms at p99",
            flush=True,
        )

        memory = psutil.Process(server.pid).memory_info
        print(f"Before the overload: {memory().rss / 1e6:.0f} MB")
        for _ in range(3):
            flood = asyncio.run(at_rate(server.port, images, 10 * idle.rate, args.seconds / 2))
            refused, served = ((flood.statuses == code).sum() for code in (429, 200))
            print(
                f"Ten times overload: {served} served ({flood.rate:.1f}/s), {refused} got 429, "
                f"{len(flood.statuses) - refused - served} others; {memory().rss / 1e6:.0f} MB",
                flush=True,
            )
            time.sleep(0.5)


if __name__ == "__main__":
    main()
