import pytest

from cotea_core.errors import CoteaError
from cotea_core.methods.registry import check_method
from tests.methods.toys import CLASSIFIERS, CNN, CUTS, NETWORKS, VIT, accepts, architecture


@pytest.mark.parametrize(
    ("name", "preset", "backbone", "blocks", "named", "not_named"),
    [
        ("cdtrans", "paper", CNN, "all", "backbone to", "trainable_blocks"),
        ("cdtrans", "fast", VIT, 0, "preset to finetune or paper", "backbone to"),
        ("cdtrans", "finetune", VIT, 0, "trainable_blocks to 1 or more", "preset to"),
        ("mic", "finetune", VIT, 2, 'trainable_blocks to "all"', "preset to"),
        ("mic", "fast", VIT, "all", "preset to finetune or paper", "trainable_blocks"),
        ("ddc", "paper", CNN, 0, "trainable_blocks to 1 or more", "backbone to"),
    ],
)
def test_a_refusal_names_what_to_change(name, preset, backbone, blocks, named, not_named):
    with pytest.raises(CoteaError) as refusal:
        check_method(name, preset, architecture(preset, backbone, blocks), NETWORKS)
    (problem,) = refusal.value.problems
    assert problem.field == "uda_method"
    assert named in problem.message
    assert not_named not in problem.message


def test_only_what_cannot_work_is_refused():
    assert {(name, cut) for name in CLASSIFIERS for cut in CUTS if not accepts(name, cut)} == {
        ("cdtrans", "features"),
        ("cdtrans", "cnn pixels"),
        ("mic", "features"),
        ("mic", "tokens"),
    }
