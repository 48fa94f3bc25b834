import pytest
import timm
import torch
from torch import nn

from cotea_core.methods.fixbi import NetworkPair
from cotea_core.networks.backbones import UpperBlocks
from cotea_core.networks.network import Network
from cotea_core.tasks.classification.examples import GradCam
from tests.methods.toys import CLASSIFIERS, accepts, build, toy_setup

TINY = {
    "test_resnet": {},
    "test_convnext": {},
    "test_vit": {"img_size": 64, "reg_tokens": 4},
    "test_vit3": {"img_size": 64},
    "swin_tiny_patch4_window7_224": {
        "img_size": 64,
        "embed_dim": 6,
        "depths": (1, 1),
        "num_heads": (1, 1),
    },
}


def classifier(body, width):
    return Network(body, nn.Identity(), nn.Linear(width, 3))


def heat_of(network, images, trunk=None):
    cam = GradCam(trunk or nn.Identity(), images, holds_backbone=trunk is not None)
    return cam.heat(network, torch.tensor([0, 2]))


def test_over_a_pooled_cnn_it_is_the_class_activation_map():
    backbone = timm.create_model("test_resnet", num_classes=0).eval()
    network, images = classifier(nn.Identity(), backbone.num_features), torch.randn(2, 3, 96, 160)
    with torch.no_grad():
        network.head.weight.abs_()
        maps = torch.einsum(
            "nc,nchw->nhw", network.head.weight[[0, 2]], backbone.forward_features(images)
        )
    expected = maps / maps.amax((1, 2), keepdim=True)
    torch.testing.assert_close(heat_of(network, images, backbone), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("name", TINY)
def test_a_map_covers_the_image_wherever_the_cut_lies(name):
    images, maps = torch.randn(2, 3, 64, 64), []
    for frozen in (True, False):
        torch.manual_seed(0)
        backbone = timm.create_model(name, num_classes=0, **TINY[name])
        network = classifier(nn.Identity() if frozen else backbone, backbone.head_hidden_size)
        network.head.weight.data.abs_()
        maps.append(heat_of(network, images, backbone if frozen else None))
    assert maps[0].shape[1] == maps[0].shape[2] in (2, 4, 8)
    assert maps[0].max() == 1
    torch.testing.assert_close(*maps, atol=0.03, rtol=0)


def test_models_that_share_a_trunk_run_it_once_and_get_their_own_maps():
    backbone, passes = timm.create_model("test_vit", num_classes=0, img_size=64), []
    backbone.register_forward_hook(lambda *_: passes.append(1))
    cam = GradCam(backbone, torch.randn(2, 3, 64, 64), holds_backbone=True)
    first, second = (cam.heat(classifier(nn.Identity(), 64), torch.tensor([0, 2])) for _ in "ab")
    assert len(passes) == 1
    assert not torch.allclose(first, second)


def test_a_pair_of_networks_is_read_in_both():
    def member(seed):
        torch.manual_seed(seed)
        transformer = timm.create_model("test_vit")
        return classifier(UpperBlocks(transformer.blocks[-2:], transformer.norm), 128)

    tokens = torch.randn(2, 17, 64)
    one_way = heat_of(NetworkPair(member(0), member(1)), tokens)
    torch.testing.assert_close(one_way, heat_of(NetworkPair(member(1), member(0)), tokens))
    assert not torch.allclose(one_way, heat_of(member(0), tokens))


def test_a_network_without_a_spatial_layer_has_no_map():
    assert heat_of(classifier(nn.Identity(), 4), torch.randn(2, 4)) is None


@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name != "auto"])
def test_every_methods_network_has_a_map(name):
    cut = next(cut for cut in ("tokens", "cnn pixels", "vit pixels") if accepts(name, cut))
    setup = toy_setup(cut)
    heat = heat_of(build(name, setup).network, next(setup.data.target.unaugmented())[:2])
    assert heat.ndim == 3
    assert 0 <= heat.min() <= heat.max() <= 1


def test_a_thumbnail_is_read_at_a_stage_that_still_has_places():
    backbone = timm.create_model("test_resnet", num_classes=0)
    heat = heat_of(classifier(backbone, backbone.num_features), torch.randn(2, 3, 32, 32))
    assert heat.shape == (2, 4, 4)
