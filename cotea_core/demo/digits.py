"""The demo's digits and its job. CREDITS.md gives their terms and how they were chosen."""

from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

DEMO_JOB: dict[str, Any] = {
    "source": {"train": "mnist/train", "test": "mnist/test"},
    "target": {"train": "optdigits/train", "test": "optdigits/test"},
    # Digits are unlike the photos that frozen features know.
    "preset": "finetune",
}

CREDIT = (
    "MNIST by Yann LeCun, Corinna Cortes and Christopher Burges (CC BY-SA 3.0). "
    "Optical Recognition of Handwritten Digits by Ethem Alpaydin and Cenk Kaynak, "
    "UCI Machine Learning Repository (CC BY 4.0)."
)


def write_demo_data(folder: Path) -> None:
    """Writes PNG class folders under `{mnist,optdigits}/{train,test}`."""
    with (
        files("cotea_core.demo").joinpath("digits.npz").open("rb") as file,
        np.load(file) as sample,
    ):
        for domain, split in product(("mnist", "optdigits"), ("train", "test")):
            images, labels = sample[f"{domain}_{split}_images"], sample[f"{domain}_{split}_labels"]
            for number, (pixels, label) in enumerate(zip(images, labels, strict=True)):
                class_folder = folder / domain / split / str(label)
                class_folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(class_folder / f"{number:04}.png")
