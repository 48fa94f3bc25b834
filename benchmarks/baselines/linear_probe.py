"""timm features of both domains' images in fp32, then logistic regression on the source's.

python -m benchmarks.baselines.linear_probe SOURCE TARGET
"""

import sys
from pathlib import Path

import timm
import torch
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder


@torch.inference_mode()
def features(model, folder):
    config = model.pretrained_cfg
    steps = [transforms.Resize((224, 224)), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(config["mean"], config["std"])])
    images = ImageFolder(folder, transform)
    # On a CPU, small batches are the fastest: their activations stay in its cache.
    return torch.cat([model(batch) for batch, _ in DataLoader(images, 8)]).numpy(), images.targets


def main():
    source, target = map(Path, sys.argv[1:])
    name = "vit_small_patch14_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=224).eval()
    probe = LogisticRegression(max_iter=1000).fit(*features(model, source / "train"))
    features(model, target / "train")  # A job reads these too, to adapt.
    for domain in (source, target):
        print(f"{100 * probe.score(*features(model, domain / 'test')):.1f}")


if __name__ == "__main__":
    main()
