"""Reading rollouts: capture, the oracle and forced answers."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor

from benchmarks.rig import Agreement, Result, Rig
from foregone.engine.families import blocks_of
from foregone.engine.requests import Request
from foregone.instruments.forced import Stop, force
from foregone.instruments.oracle.adapters import find_oracle
from foregone.instruments.oracle.reader import REPLY_TOKENS, Oracle
from foregone.instruments.timeline.traces import trace_of
from foregone.lists import in_groups
from foregone.replies.words import listed_with_or, rotations, spellings
from foregone.studies.question.carwash.sites import rollout_sites

BATCH = 4
"""Whole sequences to a pass. More than that only pushes activations out of a processor's cache."""


def batch_size(rig: Rig) -> int:
    return BATCH if rig.device.type == "cpu" else 32


def traced(rig: Rig) -> tuple[Any, Any]:
    """The model under nnsight, and its blocks."""
    from nnsight import NNsight

    model = NNsight(twin := rig.twin())
    return model, model.get(next(name for name, part in twin.named_modules() if part is blocks_of(twin)))


def capture(rig: Rig) -> Iterator[Result]:
    rows = [ids + row["primary_ids"] for ids, row in zip(cycle(rig.prompts), rig.rollouts[::3], strict=False)]
    rows, (model, blocks) = sorted(rows, key=len), traced(rig)
    layer = len(blocks) // 2
    requests = [Request(ids, positions=range(len(ids) - 5, len(ids))) for ids in rows]
    found, ours = rig.ours(lambda: rig.engine.capture(requests, [layer]))

    def peer(group: Sequence[list[int]]) -> Tensor:
        with model.trace(**rig.padded(group), use_cache=False) as tracer:
            resid = blocks[layer].output[:, -5:].save()
            tracer.stop()
        return resid

    peer(rows[:1])
    seen, theirs = rig.theirs(lambda: torch.cat([peer(group) for group in in_groups(rows, batch_size(rig))]))
    agreement = rig.same_vectors(torch.stack([resid[layer] for resid in found]), seen)
    yield Result("Capture at half depth, in rollouts", "nnsight, batched, stopping early", ours, theirs, 1, agreement)


def oracle(rig: Rig) -> Iterator[Result]:
    folder, options = find_oracle(rig.name, None), list(rig.study.options)
    reader, wording = Oracle(rig.engine, folder), rig.study.oracle.wordings[rig.study.oracle.primary]
    subjects = [
        (ids, [range(first, last + 1) for first, last in sites.spans.values()])
        for row in rig.rollouts
        if row["commit_token"]
        for ids in [row["primary_prompt_ids"] + row["primary_ids"]]
        for sites in [rollout_sites(len(row["primary_prompt_ids"]), row["commit_token"], len(ids))]
        if len(sites.spans) == 6
    ][:24]

    def read() -> list[str]:
        requests = [Request(ids, positions=[at for span in spans for at in span]) for ids, spans in subjects]
        queries = [
            (vectors_PD, [wording])
            for (_, spans), resid in zip(subjects, rig.engine.capture(requests, [reader.layer]), strict=True)
            for vectors_PD in resid[reader.layer].split(list(map(len, spans)))
        ]
        return [reading.text for (reading,) in reader.ask(queries, options)]

    texts, ours = rig.ours(read)
    twin, protocol = rig.twin(), reader.prompter.protocol
    model = PeftModel.from_pretrained(twin, folder, autocast_adapter_dtype=False)

    def peer(ids: list[int], span: range) -> str:
        with model.disable_adapter():
            states = model(**rig.padded([ids]), output_hidden_states=True, logits_to_keep=1).hidden_states
        vectors_PD = states[reader.layer + 1][0, span.start : span.stop].float()
        request = reader.prompter.request(
            reader.layer, vectors_PD, wording.replace("{options}", listed_with_or(options))
        )
        slots = list(request.edits[0].positions)

        def inject(_block: Any, _inputs: Any, resid: Tensor) -> None:
            if resid.shape[1] > 1:
                resid[0, slots] = protocol.inject(resid[0, slots].float(), vectors_PD).to(resid.dtype)

        with blocks_of(twin)[protocol.hook_onto_layer].register_forward_hook(inject):
            (row,) = model.generate(**rig.padded([request.ids]), max_new_tokens=REPLY_TOKENS, do_sample=False)
        return rig.chat.tokenizer.decode(row[len(request.ids) :], skip_special_tokens=True)

    said, theirs = rig.theirs(lambda: [peer(ids, span) for ids, spans in subjects[::6] for span in spans])
    sampled = [text for rollout in list(in_groups(texts, 6))[::6] for text in rollout]
    same = sum(a == b for a, b in zip(sampled, said, strict=True))
    agreement = Agreement(f"{same}/{len(said)} replies the same", same >= 0.85 * len(said))
    yield Result("Oracle, in sites", "a full pass and a `generate` per site", ours, theirs, 8, agreement)


def forcing(rig: Rig) -> Iterator[Result]:
    chat, options, template = rig.chat, list(rig.study.options), rig.study.timeline.forcing
    gap = chat.encode("\n\n")
    ids = list(islice((token for row in rig.rollouts for token in row["primary_ids"] + gap), 500))
    row: Any = rig.rollouts[0] | {"primary_ids": ids, "primary_text": chat.decode(ids)}
    trace = trace_of(row, rig.study.question_of(row), None, chat, rig.engine.model.context)
    stops = [Stop(trace.prefix(tokens) + gap, trace.question) for tokens in trace.tokens]
    found, ours = rig.ours(lambda: force(rig.engine, rig.study, stops))

    forms = [[chat.encode(form) for form in spellings(option)] for option in options]
    ends = torch.tensor(sorted(chat.word_ends))
    # One row serves every form that it begins with, so few are needed.
    stems = {tuple(form) for spelt in forms for form in spelt}
    stems = {stem for stem in stems if not any(other[: len(stem)] == stem != other for other in stems)}

    def peer(stop: Stop) -> list[list[float]]:
        asked = [
            stop.ids + chat.encode(template.replace("{options}", listed_with_or(order))) for order in rotations(options)
        ]
        rows, keep = [(n, stem) for n in range(len(asked)) for stem in stems], 1 + max(map(len, stems))
        batch = rig.padded([[*asked[n], *stem] for n, stem in rows])
        logprobs = rig.plain(**batch, logits_to_keep=keep, use_cache=False).logits.float().log_softmax(-1)

        def chance(n: int, form: list[int]) -> float:
            at, stem = next((i, s) for i, (m, s) in enumerate(rows) if m == n and list(s[: len(form)]) == form)
            own = logprobs[at, keep - 1 - len(stem) :]
            return float((own[range(len(form)), form].sum() + own[len(form), ends].logsumexp(0)).exp())

        masses = [[sum(chance(n, form) for form in spelt) for spelt in forms] for n in range(len(asked))]
        return [[mass / sum(row) for mass in row] for row in masses]

    seen, theirs = rig.theirs(lambda: list(map(peer, stops)))
    gap_found = float((torch.tensor([record["rotations"] for record in found]) - torch.tensor(seen)).abs().max())
    agreement = Agreement(f"probabilities within {gap_found:.3f}", gap_found <= rig.tolerance / 8)
    yield Result("Forced answers, in boundaries", "a batched pass per boundary", ours, theirs, 8, agreement)
