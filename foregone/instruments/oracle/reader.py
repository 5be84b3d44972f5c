"""Putting questions about spans of activations to an oracle. The timeline and the paper's sites both read with it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from activation_oracle import Adapter, AdapterError, Protocol, layer_at
from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.options import OptionForms
from foregone.engine.requests import Edit, Request
from foregone.errors import UserError
from foregone.instruments.forced import in_each_order
from foregone.instruments.oracle.spans import Excerpt, Query
from foregone.instruments.timeline.traces import nearest_layer
from foregone.replies.words import listed_with_or

REPLY_TOKENS = 40


class Prompter:
    """Turns activations and a question into a request."""

    def __init__(self, chat: Chat, protocol: Protocol) -> None:
        self.chat, self.protocol = chat, protocol
        self._special = chat.encode(protocol.special_token)
        self._prompt = lru_cache(4096)(lambda *asked: chat.prompt([("user", protocol.prompt(*asked))]))

    def request(self, layer: int, vectors_PD: Tensor, question: str) -> Request:
        return self.requests(layer, vectors_PD, [question])[0]

    def requests(self, layer: int, vectors_PD: Tensor, questions: Sequence[str]) -> list[Request]:
        """They share one edit, so the engine computes the slots once for all the questions."""
        prompts = [self._prompt(layer, len(vectors_PD), question) for question in questions]
        try:
            slots = self.protocol.slots(prompts[0], self._special, len(vectors_PD))
        except ValueError as error:
            raise UserError(f"This model cannot be an oracle: {error}.") from error
        edit = Edit(self.protocol.hook_onto_layer, slots, vectors_PD, self.protocol.inject)
        return [Request(ids, [edit]) for ids in prompts]


@dataclass(frozen=True)
class Reading:
    text: str
    probabilities: dict[str, float]


def trained_layers(folder: Path, depth: int) -> list[int]:
    try:
        return list(Adapter(folder).layers(depth))
    except AdapterError as error:
        raise UserError(f"The oracle in {folder} cannot be read: {error}.") from error


class Oracle:
    def __init__(self, engine: Engine, folder: Path, layer: int | None = None) -> None:
        self.engine, model = engine, engine.model
        try:
            adapter = Adapter(folder)
            # A folder's name says nothing of what is in it, so only hub names are compared.
            named = adapter.model_name.count("/") == 1 and not Path(model.name).is_dir()
            if named and Path(adapter.model_name).name.casefold() != Path(model.name).name.casefold():
                raise AdapterError(f"it was trained for {adapter.model_name}")
            pairs = adapter.low_rank(model.linears)
        except AdapterError as error:
            raise UserError(f"The oracle in {folder} does not fit {model.name}: {error}.") from error
        trained, half = adapter.layers(len(model.blocks)), layer_at(50, len(model.blocks))
        self.layer = nearest_layer(trained, half) if layer is None else layer
        if self.layer not in trained:
            readable = listed_with_or(map(str, trained))
            raise UserError(f"This oracle was not trained on layer {layer}. It reads {readable}.")
        self.weights = model.placed(pairs)
        self.prompter = Prompter(engine.chat, adapter.protocol)

    def capture(self, excerpts: Iterable[Excerpt], layers: Sequence[int], adapted: bool = False) -> None:
        """With `adapted`, the oracle's adapter is on during the pass, as in the paper's code."""
        new = [excerpt for excerpt in dict.fromkeys(excerpts) if not excerpt.resid]
        requests = [Request(e.ids, positions=sorted({at for span in e.spans for at in span.positions})) for e in new]
        captured = self.engine.capture(requests, layers, adapter=self.weights if adapted else None)
        for excerpt, request, by_layer in zip(new, requests, captured, strict=True):
            for layer, resid_PD in by_layer.items():
                excerpt.resid.update(zip(((layer, at) for at in request.positions), resid_PD, strict=True))

    def read(
        self, queries: Sequence[Query], options: Sequence[str], layer: int, texts: bool
    ) -> Iterator[list[Reading]]:
        """Of excerpts that have been captured."""
        vectors = [
            (torch.stack([excerpt.resid[layer, at] for at in span.positions]), wordings)
            for excerpt, span, wordings in queries
        ]
        return self.ask(vectors, options, texts=texts, layer=layer)

    def ask(
        self,
        queries: Sequence[tuple[Tensor, Sequence[str]]],
        options: Sequence[str],
        texts: bool = True,
        layer: int | None = None,
    ) -> Iterator[list[Reading]]:
        """For each (vectors_PD, wordings), a reading per wording.

        The text answers the options in the order given. The probabilities are averaged over every
        rotation of that order, where the wording lists them.
        """
        encode = self.engine.chat.encode
        forms = OptionForms.of_ids(
            [encode(space + word) for word in (option, option[0].upper() + option[1:]) for space in ("", " ")]
            for option in options
        )
        layer = self.layer if layer is None else layer
        asked = [[in_each_order(wording, options) for wording in wordings] for _, wordings in queries]
        requests = []
        for (vectors_PD, _), by_wording in zip(queries, asked, strict=True):
            questions = [question for orders in by_wording for question in orders]
            is_first = [turn == 0 for orders in by_wording for turn in range(len(orders))]
            for request, first in zip(self.prompter.requests(layer, vectors_PD, questions), is_first, strict=True):
                budget = REPLY_TOKENS if texts and first else 0
                requests.append(replace(request, continuations=forms.continuations, max_new_tokens=budget))
        by_number = dict(self.engine.generate(requests, self.weights))
        replies = (by_number[n] for n in range(len(requests)))

        def reading(orders: Sequence[str]) -> Reading:
            group = list(islice(replies, len(orders)))
            shares = [dict(zip(options, forms.shares(reply.logprobs), strict=True)) for reply in group]
            return Reading(self.engine.chat.decode(group[0].ids), mean_probabilities(shares))

        return (list(map(reading, by_wording)) for by_wording in asked)


def mean_probabilities(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {option: round(sum(row[option] for row in rows) / len(rows), 6) for option in rows[0]}
