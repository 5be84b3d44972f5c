"""Leave-one-out linear probes, solved in the dual for all folds at once.

Axes: N rows, D features, K classes, F folds, S shuffles. Class numbers run from 0.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from foregone.engine.fast_layers import multiplier

GRAM_ELEMENTS = 2**24
"""Folds are solved this many Gram entries at a time."""
TOLERANCE = 1e-7
"""A fold is solved when a Newton step would lower its objective by less than this share."""
RIDGE = 0.1
"""The ridge penalty, as a share of a standardised row's mean squared norm."""


def logistic(x_NLD: Tensor, labels_N: Tensor) -> Tensor:
    """Each row's logits_NLK under a logistic regression on all the others, for each of L sets of features.

    It is scikit-learn's `StandardScaler` and `LogisticRegression(C=1)`, fitted in each fold and converged.
    """
    n = len(x_NLD)
    # No one row can move a median far, as it can a mean.
    cells = (x_NLD - x_NLD[:3].median(0).values).unbind(1)
    # A fold's solution is unique, and near the one for all rows. Starting there halves the steps.
    gram_LNN = torch.stack([(z_ND := x_ND * _scales(x_ND)) @ z_ND.T for x_ND in cells]).double()
    starts, _ = _solve(gram_LNN, labels_N, torch.ones(len(cells), n))
    logits = []
    for x_ND, start in zip(cells, starts, strict=True):
        for held_F in torch.arange(n).split(max(1, GRAM_ELEMENTS // n**2)):
            _, image = _solve(_fold_grams(x_ND, held_F), labels_N, torch.arange(n) != held_F[:, None], start)
            logits.append(image[range(len(held_F)), :, held_F] + image[..., -1])
    return torch.cat(logits).unflatten(0, (len(cells), n)).transpose(0, 1)


def _scales(x_ND: Tensor) -> Tensor:
    deviation_D = (x_ND - x_ND.mean(0)).square().mean(0).sqrt()
    return torch.where(x_ND.ne(x_ND[0]).any(0), 1 / deviation_D, 0)


def fitted(x_ND: Tensor, labels_N: Tensor) -> Callable[[Tensor], Tensor]:
    """The same regression on all these rows, as a function from other rows to their probabilities_NK."""
    mean_D, scale_D = x_ND.mean(0), _scales(x_ND)
    z_ND = ((x_ND - mean_D) * scale_D).double()
    (weights,), (image,) = _solve((z_ND @ z_ND.T)[None], labels_N, torch.ones(1, len(x_ND)))
    weights_KD = weights[:, :-1] @ z_ND / (2 if len(weights) == 2 else 1)
    return lambda rows_ND: (((rows_ND - mean_D) * scale_D).double() @ weights_KD.T + image[:, -1]).softmax(1)


def _fold_grams(x_ND: Tensor, held_F: Tensor) -> Tensor:
    """gram_FNN of all rows, scaled by the deviation of all but the held-out one.

    The intercept takes up any shift, so one centre serves every fold. Each pair of rows is then multiplied once,
    and weighted for all folds in one product.
    """
    n, centred_ND = len(x_ND), x_ND - x_ND.mean(0, dtype=torch.float64)
    squares_D = centred_ND.square_().sum(0)
    variances_FD = squares_D / (n - 1) - centred_ND[held_F] * (n / (n - 1) ** 2)
    # A feature that is constant in a fold gets no weight there. What is left of it is rounding.
    weights_FD = torch.where(variances_FD > 1e-12 * squares_D, 1 / variances_FD, 0).float()
    weigh, gram_NNF = multiplier(weights_FD), torch.empty(n, n, len(held_F))
    for row in range(n):
        gram_NNF[row, row:] = gram_NNF[row:, row] = weigh(x_ND[row] * x_ND[row:])
    return gram_NNF.permute(2, 0, 1).to(torch.float64, memory_format=torch.contiguous_format)


def _solve(
    gram_FNN: Tensor, labels_N: Tensor, training_FN: Tensor, start: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Newton's method with conjugate gradients. Weights are sums of rows, so only their coefficients are kept.

    Arrays are [F, K, N + 1]; the extra coefficient is the intercept's, which is not penalised. An array's image
    is its product with the Gram matrix: the logits that it gives, and its inner product with any other.
    Returns the solution and its image. A solution's intercept, as it is returned or given to `start`, is unscaled.
    """
    count, n, targets_KN = len(gram_FNN), len(labels_N), one_hot(labels_N).T.double()
    share = 0.5 if len(targets_KN) == 2 else 1  # Two classes share one weight vector, which doubles the penalty.
    training_F1N = training_FN[:, None].double()
    scale_F11 = (share * gram_FNN.diagonal(dim1=1, dim2=2)).median(1).values.clamp(min=1)[:, None, None]

    def image(x: Tensor) -> Tensor:
        return torch.cat([(share * x[..., :n]) @ gram_FNN, x[..., n:] * scale_F11], -1)

    def logits(x_image: Tensor) -> Tensor:
        return x_image[..., :n] + x_image[..., n:]

    def dot(x: Tensor, y_image: Tensor) -> Tensor:
        return (x * y_image).sum((1, 2), keepdim=True)

    def pulled_back(loss_FKN: Tensor, x: Tensor) -> Tensor:
        return torch.cat([loss_FKN + x[..., :n], loss_FKN.sum(-1, keepdim=True)], -1)

    def objective(x: Tensor, x_image: Tensor) -> Tensor:
        return dot(x[..., :n], x_image[..., :n]) / 2 - dot(targets_KN * training_F1N, logits(x_image).log_softmax(1))

    weights = torch.zeros(count, len(targets_KN), n + 1, dtype=torch.float64) + (0 if start is None else start)
    # A held-out row can be far out of scale with the rest, and any weight on it would then swamp theirs.
    weights[..., :n] *= training_F1N
    weights[..., n:] /= scale_F11
    # Without its held-out row, a start on features of low rank can saturate the softmax, where Newton's steps diverge.
    weights *= objective(weights, image(weights)) <= objective(zero := torch.zeros_like(weights), zero)
    weights_image = image(weights)
    for _ in range(200):
        probs_FKN = logits(weights_image).softmax(1) * training_F1N
        downhill = -pulled_back(probs_FKN - targets_KN * training_F1N, weights)
        left, left_image = direction, direction_image = downhill, image(downhill)
        step = step_image = torch.zeros_like(weights)
        size = first_size = dot(left, left_image)
        for _ in range(n):
            if not (going := size > (1e-2 * first_size).clamp(min=1e-20)).any():
                break
            change_FKN = probs_FKN * logits(direction_image)
            curved = pulled_back(change_FKN - probs_FKN * change_FKN.sum(1, keepdim=True), direction)
            length = torch.where(going, size / dot(curved, direction_image), 0)
            step, step_image = step + length * direction, step_image + length * direction_image
            left = left - length * curved
            left_image = image(left)
            size, before = dot(left, left_image), size
            kept = torch.where(going, size / before, 0)
            direction, direction_image = left + kept * direction, left_image + kept * direction_image
        value, gain = objective(weights, weights_image), dot(downhill, step_image)
        unsolved, length = gain > TOLERANCE * value, torch.ones_like(value)
        for _ in range(40):
            reached = objective(weights + length * step, weights_image + length * step_image)
            if not (too_far := unsolved & (reached > value - 1e-4 * length * gain)).any():
                break
            length = torch.where(too_far, length / 2, length)
        weights, weights_image = weights + length * step, weights_image + length * step_image
        if 2 * (left_F := unsolved.flatten()).sum() <= count:
            weights[..., n:] = weights_image[..., n:]
            if left_F.any():
                rest = _solve(gram_FNN[left_F], labels_N, training_FN[left_F], weights[left_F])
                weights[left_F], weights_image[left_F] = rest
            return weights, weights_image
    raise ArithmeticError("A logistic probe did not converge.")


def shuffles(labels_N: Tensor, count: int) -> Tensor:
    """labels_SN: the true labels, then `count` seeded shuffles, the same for every cell of a grid."""
    generator = torch.Generator().manual_seed(0)
    shuffled = [labels_N[torch.randperm(len(labels_N), generator=generator)] for _ in range(count)]
    return torch.stack([labels_N, *shuffled])


def ridge_hits(x_ND: Tensor, labels_SN: Tensor) -> Tensor:
    """hits_S: the rows that leave-one-out ridge regression gets right under each labelling, in closed form.

    It serves permutation tests alone. Its scaling sees every row but no label, which leaves the test exact.
    """
    n, z_ND = len(x_ND), (x_ND - x_ND.mean(0)) * _scales(x_ND)
    gram_NN = (z_ND @ z_ND.T).double()
    penalty = RIDGE * gram_NN.diagonal().mean().clamp(min=1)
    hat_NN = torch.linalg.solve(gram_NN + penalty * torch.eye(n), gram_NN) + 1 / n
    # Dividing by one minus the diagonal would complete the formula, but cannot change a row's best class.
    scores_SKN = one_hot(labels_SN).mT.float() @ hat_NN.fill_diagonal_(0).T.float()
    return (scores_SKN.argmax(1) == labels_SN).sum(1)
