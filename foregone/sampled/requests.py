"""The request for a rollout, or for anything that is sampled as one."""

from collections.abc import Sequence

from foregone.engine.requests import Request, Sampling
from foregone.records.files import Record, fingerprint
from foregone.records.settings import Rollouts


def request_for(
    row: Record, ids: Sequence[int], settings: Rollouts, seed_from: Sequence[object], drawn: int = 0
) -> Request:
    """Sampled as the row was, within what is left of the budget after `drawn` tokens."""
    if (temperature := row["temperature"]) is None:  # An imported row need not say.
        temperature = 0.0 if row["kind"] == "greedy" else settings.temperature
    return Request(
        ids,
        max_new_tokens=max(0, settings.max_new_tokens - drawn),
        sampling=Sampling(temperature, settings.top_p, settings.top_k),
        seed=int(fingerprint(*seed_from), 16),
        drawn=drawn,
    )
