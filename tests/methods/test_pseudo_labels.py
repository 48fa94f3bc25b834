"""The methods whose parts teach each other: CGCT, FixBi and CDTrans."""

import math

import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from cotea_core.methods.cdtrans import nearest_pairs, three_streams
from cotea_core.methods.cgct import GraphHead, edge_loss
from cotea_core.methods.fixbi import bidirectional_matching, self_penalty
from tests.methods.toys import (
    MIDWAY,
    a_batch,
    build,
    toy_setup,
    toy_trainer,
    train,
    weights_after,
)


def test_cgcts_graph_is_symmetric_and_follows_a_permutation():
    graph, features, order = GraphHead(8, 16, 3), torch.randn(7, 8), torch.randperm(7)
    nodes, edges = graph(features)
    assert torch.equal(edges, edges.T)
    assert_close(graph(features[order]), (nodes[order], edges[order][:, order]))


def test_cgcts_edges_learn_only_from_known_labels():
    logits = torch.randn(3, 3)
    expected = F.binary_cross_entropy_with_logits(logits[::2, ::2], torch.eye(2))
    assert_close(edge_loss(logits, torch.tensor([0, -1, 1])), expected)


@pytest.mark.parametrize(("threshold", "labelled"), [(0, 24), (1, 0)])
def test_cgct_labels_what_passes_the_threshold(threshold, labelled):
    assert (train("cgct", toy_setup(), threshold=threshold).labels >= 0).sum() == labelled


def test_fixbis_networks_both_learn_and_part_in_one_step():
    trainer = toy_trainer(steps=1)
    pair = train("fixbi", toy_setup(), trainer).network
    start = weights_after(trainer, "fixbi warm start")["network.head.weight"]
    assert len(torch.stack([start, pair.head.weight, pair.peer.head.weight]).unique(dim=0)) == 3


def test_fixbis_mixtures_at_the_ends_are_the_domains_themselves():
    setup = toy_setup()
    fixbi, batch = build("fixbi", setup, source_share=1), a_batch(setup)
    own, peer = fixbi.network.members()
    on_source, on_target = peer(batch.source.inputs).logits, own(batch.target.inputs).logits
    expected = F.cross_entropy(on_source, batch.source_labels)
    expected += F.cross_entropy(on_target, on_target.argmax(1))
    assert_close(fixbi.losses(batch, MIDWAY)["mixup"], expected)


def test_fixbi_penalises_only_the_unsure_and_survives_empty_selections():
    logits, temperature = torch.tensor([[9.0, 0]] * 9 + [[1.0, 0]]), torch.tensor(2.0)
    assert self_penalty(logits, temperature) == pytest.approx(math.log(1 + math.exp(0.5)))
    alike = torch.zeros(8, 2)
    assert self_penalty(alike, temperature) == 0
    assert bidirectional_matching(alike, logits[:8]) == 0


def test_fixbi_predicts_the_mean_of_both_networks():
    setup = toy_setup()
    pair, inputs = build("fixbi", setup).network.eval(), a_batch(setup).target.inputs
    own, peer = (member(inputs).logits.softmax(1) for member in pair.members())
    assert_close(pair(inputs).logits.softmax(1), (own + peer) / 2)


@pytest.fixture
def _full_precision(monkeypatch):
    monkeypatch.setattr("cotea_core.networks.device.gains_from_bf16", lambda device: False)


@pytest.mark.usefixtures("_full_precision")
@pytest.mark.parametrize("cut", ["tokens", "vit pixels"])
def test_cdtrans_streams_of_one_image_all_equal_the_plain_transformer(cut):
    setup = toy_setup(cut)
    network, inputs = setup.new_network(), a_batch(setup).source.inputs
    assert_close(three_streams(network, inputs, inputs), (network.embed(inputs),) * 3)


@pytest.mark.usefixtures("_full_precision")
def test_cdtrans_cross_stream_asks_the_target_with_the_sources_queries():
    setup = toy_setup("tokens")
    network, batch = setup.new_network(), a_batch(setup)
    for block in network.body.blocks:
        torch.nn.init.normal_(block.attn.qkv.weight, std=0.2)
    source, target = batch.source.inputs, batch.target.inputs
    last = []
    with network.body.norm.register_forward_pre_hook(lambda _, given: last.append(given[0][:, -1])):
        three_streams(network, source, target)

    def heads(block, tokens):
        projected = block.attn.qkv(block.norm1(tokens))
        return projected.unflatten(2, (3, block.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)

    cross = target
    for block in network.body.blocks:
        (queries, _, _), (_, keys, values) = heads(block, source), heads(block, target)
        attended = (queries @ keys.mT * block.attn.scale).softmax(3) @ values
        cross = cross + block.ls1(block.attn.proj(attended.transpose(1, 2).flatten(2)))
        cross = cross + block.ls2(block.mlp(block.norm2(cross)))
        source, target = block(source), block(target)
    assert_close(last[0], torch.cat([source, target, cross])[:, 0], atol=1e-4, rtol=1e-4)


def test_cdtrans_pairs_each_image_with_its_nearest():
    source, target = torch.randn(5, 4), torch.randn(7, 4)
    distances = cdist(source, target, "cosine")
    expected = [[i, j] for i, j in enumerate(distances.argmin(1))]
    expected += [[i, j] for j, i in enumerate(distances.argmin(0))]
    assert nearest_pairs(source, target).tolist() == expected


@pytest.mark.parametrize(("labels", "kept"), [([0, 2], [0, 2]), ([2, 2], [0, 1, 2, 3])])
def test_cdtrans_keeps_the_pairs_whose_labels_agree_or_else_all(labels, kept):
    method = build("cdtrans", toy_setup("tokens", source=(0, 1), target=(0, 1)))
    method.pairs = torch.tensor([[0, 0], [1, 1], [0, 0], [0, 1]])
    method.labels = torch.tensor(labels)
    assert method.agreeing_pairs().tolist() == method.pairs[kept].tolist()
