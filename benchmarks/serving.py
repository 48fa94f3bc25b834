"""/predict beside LitServe: throughput with 16 clients, and median latency with one.

    python -m benchmarks.serving --data pacs

It trains a default student on each backbone first. The servers then run one after another.
"""

import asyncio
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.load import uploads, with_clients
from benchmarks.servers import cotea, job_of, running, task_parser, train

BACKBONES = ("vit_small_patch14_dinov2.lvd142m", "resnet50.tv_in1k")
BASELINES = {
    "onnxruntime": "LitServe, ONNX Runtime fp32",
    "torch": "LitServe, torch eager",
    "cotea": "LitServe, cotea's runtime",
}


def measure(port: int, requests: list[bytes], seconds: float) -> tuple[float, float]:
    def run(clients: int, share: float):
        return asyncio.run(with_clients(port, requests, clients, share * seconds))

    run(16, 0.15)
    return run(16, 1).rate, run(1, 0.4).percentile(50)


def main() -> None:
    parser = task_parser(__doc__)
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--seconds", type=float, default=12, help="of each throughput run")
    parser.add_argument("--home", type=Path, help="a server's home, whose cache shortens training")
    args = parser.parse_args()

    print("| Backbone | Server | Requests/s | cotea's ratio | Median ms | cotea's ratio |")
    print("|---" * 6 + "|")
    for backbone in args.backbones:
        with TemporaryDirectory() as folder:
            with cotea(args.data, args.home) as server, server.client() as client:
                job = train(client, job_of(args, backbone=backbone))
                precision = client.report(job.id).served.precision
                archive = client.download_bundle(job.model, Path(folder, "bundle.zip"))
                client.predict(next(args.data.glob(f"{args.source}/test/*/*")), model=job.model)
                requests = uploads(args, f"/predict?model={job.model}")
                rate, latency = measure(server.port, requests, args.seconds)
            print(f"| {backbone} | cotea, {precision} | {rate:.1f} | | {latency:.1f} | |")

            with zipfile.ZipFile(archive) as bundle:
                bundle.extractall(folder)
            for runtime, name in BASELINES.items():
                command = ["benchmarks.baselines.litserve_server", runtime, folder]
                with running(command, "/health") as server:
                    its_rate, its_latency = measure(server.port, requests, args.seconds)
                print(
                    f"| | {name} | {its_rate:.1f} | {rate / its_rate:.2f} "
                    f"| {its_latency:.1f} | {latency / its_latency:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
