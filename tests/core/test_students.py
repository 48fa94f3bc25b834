"""The students' losses, against the paper's equations worked out in NumPy."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import rel_entr, softmax

from cotea_core.methods.registry import look_up
from cotea_core.methods.students import Teachers
from cotea_core.pipeline.train import cached_teacher, live_teacher
from cotea_core.progress import Progress
from cotea_core.schemas.catalog import STUDENT_METHODS
from tests.methods.toys import MIDWAY, a_batch, toy_setup, toy_trainer

GAMMA, MIX = 0.8, 0.3


def student_of(name, setup, networks, **params):
    student, typed = look_up(STUDENT_METHODS[name], params)
    return student(
        setup,
        typed,
        Teachers(
            *(live_teacher(each, setup.architecture, torch.device("cpu")) for each in networks)
        ),
    )


def opinionated_teachers(setup):
    networks = setup.new_network(), setup.new_network()
    for network in networks:
        network.head.weight.data *= 10
    return networks


def says(network, inputs):
    return softmax(network(inputs).logits.detach().double().numpy(), axis=1)


def kl(teacher, student):
    return rel_entr(teacher, student).sum(1).mean()


def paper_loss(student, teachers, batch, gamma, mixup):
    """Equations 2 and 3, weighted ¼, ¼ and ½ with mixup, and ½ and ½ without."""
    (n_s, n_t), x_s, x_t = teachers, batch.source.inputs, batch.target.inputs
    kdct = sum(
        gamma * kl(says(own, x), says(student, x))
        + (1 - gamma) * kl(says(other, x), says(student, x))
        for x, own, other in ((x_s, n_s, n_t), (x_t, n_t, n_s))
    )
    if not mixup:
        return kdct / 2
    mixed_answers = MIX * says(n_s, x_s) + (1 - MIX) * says(n_t, x_t)
    return kdct / 4 + kl(mixed_answers, says(student, MIX * x_s + (1 - MIX) * x_t)) / 2


@pytest.mark.parametrize(
    ("name", "gamma", "mixup"),
    [
        ("ct", GAMMA, True),
        ("kdct", GAMMA, False),
        ("mict", 1, True),
        ("kdde", 1, False),
        ("multit", 0.5, False),
    ],
)
def test_loss_is_the_papers_up_to_a_constant(name, gamma, mixup, monkeypatch):
    monkeypatch.setattr(torch.distributions.Beta, "sample", lambda _: torch.tensor(GAMMA))
    monkeypatch.setattr(torch, "rand", lambda _: torch.tensor(MIX))
    setup = toy_setup()
    teachers, batch = opinionated_teachers(setup), a_batch(setup)
    ours, papers = [], []
    for _ in range(3):  # The constant is the teachers' entropy, whoever the student is.
        student = student_of(name, setup, teachers)
        student.network.head.weight.data *= 10
        ours.append(sum(student.losses(batch, MIDWAY).values()).item())
        papers.append(paper_loss(student.network, teachers, batch, gamma, mixup))
    assert np.ptp(papers) > 0.05
    np.testing.assert_allclose(np.diff(ours), np.diff(papers), atol=1e-4)


def test_gradient_is_the_gap_to_the_blended_teachers():
    setup = toy_setup()
    teachers, batch = opinionated_teachers(setup), a_batch(setup)
    student = student_of("multit", setup, teachers)
    student.gradients(batch, MIDWAY)
    inputs = torch.cat([batch.source.inputs, batch.target.inputs])
    blend = (says(teachers[0], inputs) + says(teachers[1], inputs)) / 2
    expected = (says(student.network, inputs) - blend).mean(0)
    np.testing.assert_allclose(student.network.head.bias.grad, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("params", "shape"), [({}, (10, 1)), ({"gamma_alpha": 2, "gamma_beta": 5}, (2, 5))]
)
def test_gamma_follows_its_beta_distribution(params, shape):
    setup = toy_setup()
    student = student_of("ct", setup, opinionated_teachers(setup), **params)
    draws = [student.gamma() for _ in range(500)]
    assert stats.kstest(draws, stats.beta(*shape).cdf).pvalue > 0.01


def test_kdde_never_asks_a_teacher_about_the_other_domain():
    setup = toy_setup()
    logits = torch.randn(24, setup.classes)
    teachers = Teachers(
        *(
            cached_teacher({domain: logits}, setup.task, setup.classes)
            for domain in ("source", "target")
        )
    )
    student, params = look_up(STUDENT_METHODS["kdde"], {})
    losses = student(setup, params, teachers).losses(a_batch(setup), MIDWAY)
    assert set(losses) == {"source", "target"}


def test_student_takes_one_joint_pass_and_teachers_never_see_the_mix():
    setup = toy_setup("cnn pixels")
    teachers = [setup.new_network(), setup.new_network()]
    student, sizes = student_of("ct", setup, teachers), {"student": [], "teachers": []}
    for who, network in [("student", student.network), *(("teachers", t) for t in teachers)]:
        network.register_forward_pre_hook(lambda _, x, who=who: sizes[who].append(len(x[0])))
    student.losses(a_batch(setup, size=4), MIDWAY)
    assert sizes == {"student": [12], "teachers": [4, 4, 4, 4]}


@pytest.mark.parametrize("name", STUDENT_METHODS)
def test_teachers_never_change_while_teaching(name):
    setup = toy_setup("cnn pixels")  # With BatchNorm, whose statistics would drift.
    teachers = [setup.new_network().train(), setup.new_network().train()]
    before = [copy.deepcopy(teacher.state_dict()) for teacher in teachers]
    student = student_of(name, setup, teachers)
    untaught = copy.deepcopy(student.state_dict())

    toy_trainer("paper", steps=3).train(name, lambda: student, setup.data, Progress())

    for teacher, state in zip(teachers, before, strict=True):
        torch.testing.assert_close(teacher.state_dict(), state, rtol=0, atol=0)
        assert all(parameter.grad is None for parameter in teacher.parameters())
    assert all(key.startswith("network.") for key in untaught)
    assert not torch.equal(untaught["network.head.weight"], student.network.head.weight)
