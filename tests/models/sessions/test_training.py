from dataclasses import replace

import numpy as np
import pytest
import torch

from flowsift.experts import create
from flowsift.io.checkpoints import Checkpoint, Hooks
from flowsift.models.sessions.training import SELECTOR, Trainer, run_here
from problems import problem_for


def gradients(problem):
    trainer = Trainer(problem)
    trainer.epoch(0)
    return {
        key: sum(each.grad.abs().sum().item() for each in module.parameters())
        for key, module in trainer.modules.items()
    }


@pytest.mark.parametrize(("rule", "learns"), [("chosen", False), ("soft", True)])
def test_whether_an_unchosen_expert_learns_is_a_setting(sample_sessions, rule, learns):
    problem = problem_for(
        sample_sessions, f"ensemble.gradient={rule}", "ensemble.temperature=20000"
    )
    found = gradients(replace(problem, is_open=problem.is_open & [True, False, True]))
    assert found["0"] > 0 and found[SELECTOR] > 0 and (found["1"] > 0) == learns


def test_a_resumed_training_ends_as_an_unbroken_one(sample_sessions):
    problem, saved = problem_for(sample_sessions, "ensemble.epochs=4"), []
    whole = run_here(
        problem, Hooks(save=lambda checkpoint: saved.append(checkpoint.to_bytes()), save_every_s=0)
    )
    steps = []
    resumed = run_here(
        problem, Hooks(lambda epoch, _: steps.append(epoch), resume=Checkpoint.from_bytes(saved[1]))
    )
    assert steps == [2, 3] and resumed.metadata == whole.metadata
    torch.testing.assert_close(resumed.arrays, whole.arrays, rtol=0, atol=0)


def test_training_stops_early_and_keeps_its_best_epoch(sample_sessions):
    problem = problem_for(
        sample_sessions, "ensemble.experts=[hast-1]", "ensemble.epochs=50", "ensemble.patience=2"
    )
    labels = problem.labels.copy()
    labels[problem.validation] = (
        labels[problem.validation] + 1
    ) % 6  # so that learning can only hurt
    problem = replace(problem, labels=labels)
    result = run_here(problem)
    losses = [epoch["validation_loss"] for epoch in result.metadata["epochs"]]
    assert len(losses) == np.argmin(losses) + 3 < 50
    trainer = Trainer(problem)
    trainer.modules.load_state_dict(
        {name: torch.tensor(value) for name, value in result.arrays.items()}
    )
    assert trainer.validate()["validation_loss"] == pytest.approx(min(losses))


def test_cost_and_balance_steer_the_selector(sample_sessions):
    def shares(*settings):
        problem = problem_for(
            sample_sessions,
            "ensemble.experts=[sizes, ngrams]",
            "ensemble.selector_rate=0.05",
            "ensemble.epochs=40",
            "ensemble.patience=40",
            "ensemble.sf_weight=0",
            *settings,
        )
        return np.mean(
            [epoch["share/sizes"] for epoch in run_here(problem).metadata["epochs"][-10:]]
        )

    assert shares("ensemble.cost_weight=0.5", "ensemble.sb_weight=0") > 0.9
    assert 0.3 < shares("ensemble.cost_weight=0.5", "ensemble.sb_weight=10") < 0.7


def test_sam_scores_as_it_trains_even_after_its_weights_change():
    torch.manual_seed(0)
    network = create("sam", 5).build()
    rows = torch.randint(256, (7, 50), dtype=torch.uint8)
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    for _ in range(2):
        trained = network.train()(rows)
        with torch.no_grad():
            torch.testing.assert_close(network.eval()(rows), trained, rtol=1e-4, atol=1e-4)
        trained.sum().backward()
        optimizer.step()


def test_freezing_makes_the_selector_keep_its_choices(sample_sessions):
    def instability(weight):
        problem = problem_for(
            sample_sessions,
            *("ensemble.experts=[sizes, sizes]", "ensemble.cost_weight=0", "ensemble.sb_weight=0"),
            *("ensemble.selector_rate=0.05", "ensemble.epochs=40", "ensemble.patience=40"),
            f"ensemble.sf_weight={weight}",
        )
        problem.fixed_losses[:] = 0  # so that nothing else prefers either expert
        return np.mean([epoch["loss_sf"] for epoch in run_here(problem).metadata["epochs"][-10:]])

    assert instability(10) < 0.9 * instability(0)
