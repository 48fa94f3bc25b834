"""A classifier behind LitServe, with batching.

python -m benchmarks.baselines.litserve_server {torch,onnxruntime,cotea} BUNDLE PORT
"""

import io
import json
import os
import sys
from pathlib import Path

import litserve
import numpy as np
from PIL import Image

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Eager(litserve.LitAPI):
    """The bundle's backbone straight from timm, under a linear head."""

    def __init__(self, bundle):
        super().__init__(max_batch_size=8, batch_timeout=0.002)
        self.bundle = bundle
        info = json.loads((bundle / "bundle.json").read_bytes())
        self.backbone, self.classes = info["architecture"]["backbone"], info["classes"]

    def setup(self, device):
        import timm

        size = {"img_size": 224} if self.backbone.startswith("vit") else {}
        self.model = timm.create_model(self.backbone, True, num_classes=len(self.classes), **size)
        self.model.eval()

    def decode_request(self, request):
        image = Image.open(request["file"].file).convert("RGB")
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR), np.float32)
        return ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)

    def batch(self, inputs):
        return np.stack(inputs)

    def predict(self, batch):
        import torch

        with torch.inference_mode():
            return self.model(torch.from_numpy(batch)).numpy()

    def encode_response(self, logits):
        odds = np.exp(logits - logits.max())
        return {"label": self.classes[odds.argmax()], "confidence": float(1 / odds.sum())}


class OnnxRuntime(Eager):
    def setup(self, device):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        import torch

        super().setup(device)
        graph, example = io.BytesIO(), (torch.zeros(1, 3, 224, 224),)
        axes = {"x": {0: "batch"}}
        torch.onnx.export(
            self.model, example, graph, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        self.model = onnxruntime.InferenceSession(graph.getvalue())

    def predict(self, batch):
        return self.model.run(None, {"x": batch})[0]


class Cotea(Eager):
    """cotea's own runtime and precision, so that only the server differs."""

    def setup(self, device):
        from cotea_core.inference.predictor import Predictor

        self.model = Predictor(self.bundle)
        self.model.warm_up()

    def decode_request(self, request):
        return self.model.decode(request["file"].file.read())

    def batch(self, inputs):
        return inputs

    def predict(self, batch):
        return list(map(self.model.prediction, self.model.outputs(batch)))

    def encode_response(self, prediction):
        return prediction.model_dump()


if __name__ == "__main__":
    runtime, bundle, port = sys.argv[1:]
    api = {"torch": Eager, "onnxruntime": OnnxRuntime, "cotea": Cotea}[runtime](Path(bundle))
    server = litserve.LitServer(api, accelerator="cpu")
    server.run(host="127.0.0.1", port=int(port), log_level="warning", generate_client_file=False)
