"""A default segmentation job on a new server, and whether /predict bears its report out.

    python -m benchmarks.segmentation_job --data camvid --source day --target dusk

Each domain holds `{train,test}/{images,masks}/`, with masks as PNG files of class indices.
"""

import base64
import io
import time

import numpy as np
from PIL import Image

from benchmarks.segmentation import confusion, miou
from benchmarks.servers import cotea, job_of, task_parser, train


def main() -> None:
    args = task_parser(__doc__).parse_args()
    with cotea(args.data) as server, server.client() as client:
        started = time.monotonic()
        job = train(client, job_of(args, task="segmentation"))
        print(f"{time.monotonic() - started:.0f} s from submit to succeeded")
        for stage in job.stages:
            print(f"  {stage.name}: {(stage.finished_at - stage.started_at).total_seconds():.0f} s")
        report, counts = client.report(job.id), []
        for model, scores in report.scores:
            print(f"{model}: {' / '.join(f'{score:.2f}' for _, score in scores)}")
        print(report.verdict.summary, report.served.summary)
        for domain in (args.source, args.target):
            images = sorted((args.data / domain / "test/images").iterdir())
            masks = (Image.open(each.parents[1] / f"masks/{each.stem}.png") for each in images)
            answers = client.predict(*images, model=job.model).predictions
            predicted = (Image.open(io.BytesIO(base64.b64decode(each.mask))) for each in answers)
            pairs = zip(map(np.asarray, masks), map(np.asarray, predicted), strict=True)
            counts.append(confusion(pairs, len(report.classes)))
        figures = " / ".join(f"{miou(each):.2f}" for each in (*counts, sum(counts)))
        print(f"/predict, scored by scikit-learn: {figures}")


if __name__ == "__main__":
    main()
