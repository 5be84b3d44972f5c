"""Leave-one-out probes over a grid of sites and layers, with tests that are corrected for searching all of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from foregone.stats.exact import at_least, rate, rounded
from foregone.wording import count, p_value

if TYPE_CHECKING:
    from torch import Tensor


class Scores(TypedDict):
    """Rows that one site's probes get right: at each layer, and at the best layer under each shuffle of the labels."""

    hits: list[int]
    ridge_hits: list[int]
    shuffled_best: list[int]


class BestLayer:
    """One site's. Its p is the share of shuffles whose best ridge cell anywhere in the grid does as well as its own."""

    def __init__(self, scores: Scores, class_sizes: Collection[int], shuffled_best: Sequence[int]) -> None:
        hits, rows = max(scores["hits"]), sum(class_sizes)
        self.best_layer = scores["hits"].index(hits)
        self.best = rate(row < hits for row in range(rows))
        self.times_chance = rounded(hits / rows * len(class_sizes))
        self.ridge_best = max(scores["ridge_hits"])
        self.p = rounded((1 + sum(best >= self.ridge_best for best in shuffled_best)) / (1 + len(shuffled_best)))
        self.hits_by_layer = " ".join(map(str, scores["hits"]))

    def __str__(self) -> str:
        return f"{count(self.best)} {self.times_chance:.2f}x {p_value(self.p)}"


def score(x_NLD: "Tensor", labels: Sequence[int], permutations: int) -> Scores:
    import torch

    from foregone.instruments.probe import linear

    labels_SN = linear.shuffles(labels_N := torch.tensor(labels), permutations)
    ridge_LS = torch.stack([linear.ridge_hits(x_ND, labels_SN) for x_ND in x_NLD.unbind(1)])
    return {
        "hits": (linear.logistic(x_NLD, labels_N).argmax(2) == labels_N[:, None]).sum(0).tolist(),
        "ridge_hits": ridge_LS[:, 0].tolist(),
        "shuffled_best": ridge_LS[:, 1:].amax(0).tolist(),
    }


def best_layers(sites: Mapping[str, Scores], class_sizes: Collection[int]) -> dict[str, BestLayer]:
    shuffled = [max(hits) for hits in zip(*(scores["shuffled_best"] for scores in sites.values()), strict=True)]
    return {site: BestLayer(scores, class_sizes, shuffled) for site, scores in sites.items()}


def p_over_baseline(hits_by_layer: Sequence[int], baseline_hits: int, rows: int, sites: int) -> float:
    """The p that some layer beats a baseline's probe: Simes' over layers, and Bonferroni's over sites.

    Each layer has a sign test over rows. Only counts are recorded, so the two probes are taken to disagree on as
    many rows as they can. For a layer that leads, no other pairing gives a larger p.
    """

    def sign_test(hits: int) -> float:
        lost = min(baseline_hits, rows - hits)
        won = lost + hits - baseline_hits
        return at_least(won, won + lost) if won > lost else 1.0

    by_layer = sorted(map(sign_test, hits_by_layer))
    simes = min(p * len(by_layer) / rank for rank, p in enumerate(by_layer, 1))
    return rounded(min(1.0, simes * sites))
