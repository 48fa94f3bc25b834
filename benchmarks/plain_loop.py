"""The baseline for training: Co-Teaching's step as its authors describe it, in eager fp32."""

import random
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

BACKBONE = "resnet50.tv_in1k"
_WORKERS = 4


class PlainCoTeaching:
    def __init__(self, classes: int, device: torch.device, *, pretrained: bool = True) -> None:
        self.device = device
        self.student, *self.teachers = (
            timm.create_model(BACKBONE, pretrained=pretrained, num_classes=classes).to(device)
            for _ in range(3)
        )
        for teacher in self.teachers:
            teacher.eval()
        self.optimiser = torch.optim.SGD(self.student.parameters(), 0.005, 0.9, weight_decay=5e-4)

    def step(self, source: Tensor, target: Tensor) -> float:
        source, target = (x.to(self.device, non_blocking=True) for x in (source, target))
        with torch.no_grad():
            (s_on_s, s_on_t), (t_on_s, t_on_t) = (
                [teacher(x).softmax(1) for x in (source, target)] for teacher in self.teachers
            )
        gamma, mix = random.betavariate(10, 1), random.random()
        lessons = (
            (0.25, source, gamma * s_on_s + (1 - gamma) * t_on_s),
            (0.25, target, gamma * t_on_t + (1 - gamma) * s_on_t),
            (0.5, mix * source + (1 - mix) * target, mix * s_on_s + (1 - mix) * t_on_t),
        )
        loss = sum(weight * F.cross_entropy(self.student(x), y) for weight, x, y in lessons)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.item()


def batches_from_files(folder: Path, batch_size: int) -> Iterator[Tensor]:
    """For ever, through Pillow in worker processes."""
    augment = transforms.Compose(
        [
            transforms.Resize((256, 256)),
            transforms.RandomCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    loader = DataLoader(
        datasets.ImageFolder(folder, augment),
        batch_size,
        shuffle=True,
        num_workers=_WORKERS,
        pin_memory=torch.cuda.is_available(),
        drop_last=True,
        persistent_workers=True,
    )
    while True:
        yield from (images for images, _ in loader)
