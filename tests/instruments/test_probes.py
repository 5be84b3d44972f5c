"""Probes and directions against scikit-learn and plain loops."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from foregone.instruments.probe import linear as probes
from foregone.instruments.probe.grid import best_layers
from foregone.instruments.steering import directions


def data(rows, width, classes, signal=0.5, seed=0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(rows) % classes
    x = (
        torch.randn(rows, width, generator=generator)
        + signal * torch.randn(classes, width, generator=generator)[labels]
    )
    return x * torch.logspace(-2, 3, width) + 500 * (torch.arange(width) == width - 1), labels


def logistic(x, labels):
    """Solved beside other features, which must make no difference."""
    return probes.logistic(torch.stack([x.flip(0), x], 1), labels)[:, 1]


def fitted_without(x, labels, row):
    others = np.arange(len(x)) != row
    probe = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=5000))
    return probe.fit(x.double().numpy()[others], labels.numpy()[others])


@pytest.mark.parametrize(("rows", "width", "classes"), [(21, 200, 4), (20, 50, 2), (30, 3, 3)])
@pytest.mark.parametrize("sparse", [False, True])
def test_every_fold_gives_scikit_learns_probabilities(rows, width, classes, sparse, monkeypatch):
    monkeypatch.setattr(probes, "GRAM_ELEMENTS", 7 * rows**2)
    x, labels = data(rows, width, classes)
    if sparse:  # As in an SAE's code: some features are never active, and some only in the held-out row.
        x = x * (torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) < 0.08)
    expected = [fitted_without(x, labels, row).predict_proba(x[None, row].double().numpy())[0] for row in range(rows)]
    np.testing.assert_allclose(logistic(x, labels).softmax(1), expected, atol=2e-3)


def test_a_held_out_row_does_not_shape_its_own_probe():
    x, labels = data(18, 40, 3)

    def logits(row, label):
        return logistic(torch.cat([row[None], x[1:]]), torch.cat([torch.tensor([label]), labels[1:]]))[0]

    # A probe that stays the same is linear in the row, whatever its label.
    far = 30 * x[1] - 29 * x[0]
    torch.testing.assert_close(logits((x[0] + far) / 2, 1), (logits(x[0], 0) + logits(far, 2)) / 2, atol=0.02, rtol=0)


@pytest.mark.parametrize("size", [1e3, 1e4, 1e5])
def test_a_row_far_out_of_scale_leaves_its_own_fold_solvable(size):
    x, labels = data(8, 60, 4)
    x[1, :5] *= size
    expected = fitted_without(x, labels, 1).predict(x[None, 1].double().numpy())
    assert logistic(x, labels)[1].argmax() == expected[0]


def test_wide_features_of_low_rank_are_solved():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(30) % 6
    x = torch.randn(30, 2, generator=generator) @ torch.randn(2, 1024, generator=generator)
    expected = [fitted_without(x, labels, row).predict_proba(x[None, row].double().numpy())[0] for row in range(3)]
    np.testing.assert_allclose(probes.logistic(x[:, None], labels)[:3, 0].softmax(1), expected, atol=2e-3)


def test_with_nothing_to_read_a_probe_is_no_better_than_chance():
    x, labels = data(90, 60, 3, signal=0)
    assert (logistic(x, labels).argmax(1) == labels).sum() <= 38
    for blank in (torch.ones(90, 4), torch.ones(90, 0)):
        assert (logistic(blank, labels).argmax(1) == labels).sum() == 0


def test_closed_form_ridge_is_the_leave_one_out_loop():
    x, labels = data(24, 30, 3, signal=0.3)
    z, shuffles = ((x - x.mean(0)) / x.std(0)).double().numpy(), probes.shuffles(labels, 5)
    ridge, expected = Ridge(alpha=probes.RIDGE * (z**2).sum(1).mean()), []
    for y in shuffles.numpy():
        fits = (ridge.fit(np.delete(z, i, 0), np.eye(3)[np.delete(y, i)]).predict(z[[i]]) for i in range(24))
        expected.append(sum(scores.argmax() == label for scores, label in zip(fits, y, strict=True)))
    assert probes.ridge_hits(x, shuffles).tolist() == expected


def test_the_corrected_test_keeps_its_level_over_a_grid_and_finds_a_signal():
    def least_p(seed, signal):
        rows = {}
        for anchor in range(8):
            x, labels = data(24, 20, 3, signal * (anchor == 0), seed=8 * seed + anchor)
            true, *shuffled = probes.ridge_hits(x, probes.shuffles(labels, 99)).tolist()
            rows[anchor] = {"hits": [true], "ridge_hits": [true], "shuffled_best": shuffled}
        return min(cell.p for cell in best_layers(rows, [8] * 3).values())

    assert sum(least_p(seed, 0) < 0.05 for seed in range(100)) <= 8
    assert least_p(0, 2) == 0.01


def test_noise_has_a_large_d_prime_only_in_sample():
    noise = torch.randn(3, 40, 400, generator=torch.Generator().manual_seed(0))
    found = directions.geometry(list(noise))
    assert found["d_prime"] > 3
    assert abs(found["d_prime_cross_validated"]) < 0.4
    apart = directions.geometry([noise[0].view(-1, 2) + torch.tensor([3.0, 0]), noise[1].view(-1, 2)])
    assert (apart["gap"], apart["d_prime_cross_validated"]) == pytest.approx((3, 3), abs=0.1)
    assert apart["leverage"] == apart["gap"] / apart["norm"]
