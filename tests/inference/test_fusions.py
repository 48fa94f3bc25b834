"""Graphs that have crashed a runtime."""

import torch
from torch.testing import assert_close

from cotea_core.inference.bundle import Layers
from cotea_core.runtime.compiled_model import TrainableLayers
from cotea_core.schemas.bundle import Architecture, Runtime
from cotea_core.tasks import TASKS


def test_a_small_transformers_trained_blocks_compile_in_fp32_on_one_thread():
    torch.set_num_threads(1)
    architecture = Architecture(
        backbone="test_vit.r160_in1k", image_size=96, trainable_blocks=3, width=128, neck="mlp"
    )
    layers = Layers(TASKS["classification"].networks, architecture, 4, pretrained=False)
    for parameter in layers.parameters():
        parameter += torch.randn_like(parameter) / 100  # Biases of zero are optimised away.
    tokens = layers.trunk(torch.rand(1, 96, 96, 3) * 255).half()
    runtime = Runtime(engine="openvino", device="cpu", precision="fp32", floats="fp32")
    task = TASKS["classification"].postprocessor
    logits = TrainableLayers(layers.top, task, architecture, runtime, {})(tokens.numpy())
    assert_close(torch.tensor(logits), layers.top(tokens.float()).logits, atol=0.02, rtol=0)
