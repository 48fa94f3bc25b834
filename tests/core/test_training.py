"""The loop, its batches and its schedule."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cotea_core.cpu import available_cores
from cotea_core.errors import CoteaError
from cotea_core.methods.source_only import SourceOnly
from cotea_core.progress import Monitor, Progress, Stopped
from cotea_core.schemas.presets import PRESETS
from cotea_core.schemas.splits import Domain
from cotea_core.training.batches import Inputs, Sampler
from cotea_core.training.optimiser import Optimiser, decay
from cotea_core.training.predict import predict_all
from tests.methods.toys import SIDE, toy_setup, toy_trainer


@given(st.integers(1, 30), st.integers(2, 40), st.integers(0, 2**32 - 1))
def test_every_pass_draws_each_image_once_in_full_batches(images, batch_size, seed):
    data = toy_setup(source=[0] * images).data
    sampler = Sampler(data, batch_size, seed)
    batches = [sampler.draw(Domain.SOURCE, step).index for step in range(images)]
    assert {len(index) for index in batches} == {batch_size}
    for one_pass in torch.cat(batches).view(-1, images):
        assert sorted(one_pass.tolist()) == list(range(images))
    resumed = Sampler(data, batch_size, seed).draw(Domain.SOURCE, images - 1)
    assert torch.equal(resumed.index, batches[-1])


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_is_a_crop_mirrored_only_on_request(flip):
    pixels = toy_setup("cnn pixels").data.source
    columns = np.broadcast_to(np.arange(40, dtype=np.uint8)[:, None], (64, 40, 40, 3))
    inputs = Inputs(columns, pixels.architecture, pixels.device, flip)
    crops = inputs.augmented(np.arange(64), np.random.default_rng(0))
    assert crops.shape == (64, SIDE, SIDE, 3)
    assert set(crops[:, 0, :, 0].diff().unique().tolist()) == ({-1, 1} if flip else {1})
    assert set(crops.amin((1, 2, 3)).tolist()) == set(range(9))


def test_zoom_stretches_a_part_of_random_width():
    pixels = toy_setup("cnn pixels").data.source
    columns = np.broadcast_to(np.arange(100, dtype=np.uint8)[:, None], (200, 100, 100, 3))
    inputs = Inputs(columns, pixels.architecture, pixels.device, zoom=True)
    rows = inputs.augmented(np.arange(200), np.random.default_rng(0))[:, 0, :, 0]
    steps = rows.diff()
    torch.testing.assert_close(steps, steps[:, :1].expand_as(steps), atol=1e-3, rtol=0)
    widths = steps[:, 0] * SIDE
    assert 60 <= widths.min() < 63
    assert 97 < widths.max() <= 100


def test_a_loss_that_turns_nan_fails_and_names_the_step():
    class Diverging(SourceOnly):
        def losses(self, batch, clock):
            scale = torch.nan if clock.step == 136 else 1
            return {"source": super().losses(batch, clock)["source"] * scale}

    setup = toy_setup()
    with pytest.raises(CoteaError, match="at step 137") as failure:
        toy_trainer(steps=500).train("run", partial(Diverging, setup), setup.data, Progress())
    assert failure.value.code == "nan_loss"


def test_paper_schedule_drops_tenfold_every_thirty_epochs():
    rates = [
        decay(PRESETS["classification"]["paper"].recipe, epoch / 100)
        for epoch in (0, 29, 30, 59, 60, 90, 99)
    ]
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.01, 0.001, 0.001])


def test_finetune_trains_the_head_first_and_the_backbone_more_slowly():
    method, recipe = SourceOnly(toy_setup("tokens")), PRESETS["classification"]["finetune"].recipe
    optimiser = Optimiser(method, recipe)
    for progress, moving in ((0, False), (0.5, True)):
        optimiser.begin_step(progress)
        assert {p.requires_grad for p in method.network.body.parameters()} == {moving}
    head, backbone = optimiser.parts[0].param_groups
    assert set(backbone["params"]) == set(method.network.body.parameters())
    assert backbone["lr"] == pytest.approx(head["lr"] * recipe.backbone_rate)


def test_the_seed_decides_the_weights():
    setup, weights = toy_setup(), []
    for seed in (0, 0, 1):
        trainer = replace(toy_trainer(), seed=seed)
        method = trainer.train("run", partial(SourceOnly, setup), setup.data, Progress())
        weights.append(method.network.head.weight)
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


def test_parts_of_a_progress_span_report_in_the_whole():
    seen = []

    class Recording(Monitor):
        def progress(self, fraction, losses):
            seen.append(fraction)

    _, last_three_quarters = Progress(Recording()).split(1, 3)
    for part in last_three_quarters.split(2, 1):
        part.advance(0.5)
    assert seen == pytest.approx([0.5, 0.875])


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_are_sized_to_a_containers_quota(files, limited, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert available_cores(tmp_path) == (1 if limited else 64)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert available_cores(tmp_path) == (1 if limited else 3)


def test_a_stop_is_heard_while_a_method_scans_a_domain():
    class Scanning(SourceOnly):
        def begin_epoch(self, data, clock):
            predict_all(self.network.embed, data.target)
            raise AssertionError("The scan ran to its end.")

    class Stopping(Monitor):
        def should_stop(self):
            return True

    setup = toy_setup()
    with pytest.raises(Stopped):
        toy_trainer().train("run", partial(Scanning, setup), setup.data, Progress(Stopping()))


def test_a_sample_of_the_source_keeps_its_rare_classes():
    data = toy_setup(source=[0] * 900 + [1] * 97 + [2] * 3).data
    assert data.source_labels[data.source_sample(200)].bincount().tolist() == [180, 20, 3]
