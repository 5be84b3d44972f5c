"""Writing a rollout, or anything that is sampled as one: the request, and the model or server that it goes to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from foregone.engine.pinned import PinnedModel
from foregone.engine.requests import Request, Sampling
from foregone.errors import UserError
from foregone.runs.files import fingerprint
from foregone.runs.question_run import Served
from foregone.runs.rollouts import Rollout
from foregone.runs.settings import RolloutSettings, Serving

if TYPE_CHECKING:
    from foregone.engine.endpoint import Endpoint, Remote
    from foregone.engine.engine import Engine


def request_for(
    row: Rollout, ids: Sequence[int], settings: RolloutSettings, seed_from: Sequence[object], drawn: int = 0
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


class Writer:
    """A server draws other tokens than the engine does, so work that began on one is refused without it."""

    def __init__(self, model: PinnedModel, served: Served | None = None, work: str = "") -> None:
        """`served` is the server that has done this `work` so far, if one has."""
        self.model, self.served, self._work = model, served, work
        self._endpoint: Endpoint | None = None
        self._remote: Remote | None = None

    def connect(self, address: str, settings: Serving, known: Served | None) -> bool:
        """Returns whether the server takes token ids. It must be the `known` one, if there is one."""
        from foregone.engine import endpoint

        self._endpoint = endpoint.endpoint_for(address, settings, self.model.name, known)
        self.served = self._endpoint.identity
        if takes_ids := endpoint.takes_ids(self._endpoint):
            self._remote = endpoint.Remote(self._endpoint, self.model.chat)
        return takes_ids

    @property
    def endpoint(self) -> "Endpoint":
        return self._endpoint or self._refuse()

    @property
    def engine(self) -> "Engine | Remote":
        return (self._remote or self._refuse()) if self.served else self.model.engine

    def _refuse(self) -> NoReturn:
        raise UserError(f"{self._work} by {source_name(self.served)}. Give its --endpoint again.")


def source_name(served: Served | None) -> str:
    if not served:
        return "the local model"
    return f"a {'server' if served.get('ids', True) else 'chat-only server'} of {served['name']}"
