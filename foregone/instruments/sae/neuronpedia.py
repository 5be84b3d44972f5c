"""Feature labels from Neuronpedia, cached on disk. They are optional, so no failure here is an error."""

import os
from collections import Counter
from collections.abc import Sequence

import httpx

from foregone.runs import files

LABEL_CHARACTERS = 120
"""A label can be pages long."""
SECONDS = 10
STATUSES = {404: "unknown to Neuronpedia", 429: "Neuronpedia's rate limit was reached"}


def labels(address: str, source: str, features: Sequence[int], ask: bool) -> tuple[dict[int, str], Counter[str]]:
    """Feature -> label, and a count of the other features by the reason that they have none.

    Only labels are cached, so the rest are asked for again next time.
    """
    path = files.cache_folder() / "neuronpedia" / f"{files.fingerprint(address, source)}.json"
    known = files.read_json(path) if path.exists() else {}
    reasons = Counter[str]()
    stopped = None if ask else "not looked up"
    key = os.environ.get("NEURONPEDIA_API_KEY")
    with httpx.Client(timeout=SECONDS, headers={"x-api-key": key} if key else {}) as client:
        for feature in (str(number) for number in features if str(number) not in known):
            reason = stopped
            try:
                if not stopped:
                    answer = client.get(f"{address.rstrip('/')}/api/feature/{source}/{feature}").raise_for_status()
                    if label := _label(answer):
                        known[feature] = label
                        files.write(path, files.pretty(known))
                        continue
            except (httpx.RequestError, httpx.InvalidURL):
                reason = stopped = "Neuronpedia could not be reached"
            except httpx.HTTPStatusError as error:
                status = error.response.status_code
                reason = STATUSES.get(status, f"Neuronpedia answered {status}")
                stopped = None if status == 404 else reason
            reasons[reason or "Neuronpedia has no explanation"] += 1
    return {number: known[str(number)] for number in features if str(number) in known}, reasons


def _label(answer: httpx.Response) -> str:
    """The best-scored explanation comes first."""
    try:
        return " ".join(answer.json()["explanations"][0]["description"].split())[:LABEL_CHARACTERS]
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""
