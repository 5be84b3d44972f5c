"""The oracle's read-out of the five tokens before each boundary, and of the three spans of its control."""

from collections.abc import Sequence
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import TypedDict

from foregone.instruments.oracle.spans import Excerpt, Query, Span, commitment_span, swapped
from foregone.instruments.timeline.results import Chances
from foregone.instruments.timeline.stage import TimelineStage
from foregone.instruments.timeline.traces import Trace, nearest_layer
from foregone.lists import group_by
from foregone.replies.words import Words
from foregone.runs.files import fingerprint

CURVES, OTHER_SPANS = "timelines_oracle.jsonl", "timelines_oracle_control.jsonl"
SEGMENT = 5
ByLayer = dict[str, Chances]
"""Layer -> [span][option]"""


class OracleCurve(TypedDict):
    layers: dict[str, Chances]
    at_commitment: dict[str, list[float]]


class OtherSpans(TypedDict):
    """By layer, the read-outs of the `other` option in the commitment's place, and of text that names none."""

    other: str
    swapped: dict[str, list[float]]
    unrelated: dict[str, list[float]]


def read_boundaries(stage: TimelineStage, folder: Path) -> list[int]:
    """Returns the layers read: those asked for that it was trained on, or else its nearest."""
    from foregone.engine.loading import revision_of
    from foregone.instruments.oracle.reader import Oracle, trained_layers

    trained = trained_layers(folder, stage.depth)
    layers = [n for n in stage.layers if n in trained] or [nearest_layer(trained, stage.main_layer)]
    wording, revision = stage.study.oracle.wordings[stage.study.oracle.primary], revision_of(str(folder))
    oracle = cache(lambda: Oracle(stage.engine, folder, layers[0]))

    def ask(traces: Sequence[Trace], excerpts: Sequence[Excerpt]) -> list[ByLayer]:
        oracle().capture(excerpts, layers)
        chances: list[ByLayer] = [{} for _ in traces]
        by_options = group_by(range(len(traces)), lambda n: tuple(traces[n].question.listed))
        for layer, (options, members) in product(layers, by_options.items()):
            queries = [Query(excerpts[n], span, [wording]) for n in members for span in excerpts[n].spans]
            readings = oracle().read(queries, options, layer, texts=False)
            for n in members:
                of_excerpt = islice(readings, len(excerpts[n].spans))
                chances[n][str(layer)] = [[round(p, 4) for p in one.probabilities.values()] for (one,) in of_excerpt]
        return chances

    def control(trace: Trace) -> list[Span]:
        commit = trace.row["commit_token"]
        if trace.tokens == [0] or trace.is_cut_short or "position" not in stage.run.trusted or commit is None:
            return []
        return [commitment_span(commit, len(trace.prefix(trace.tokens[-1])))]

    def boundaries(trace: Trace) -> Excerpt:
        spans = [_before(len(trace.prefix(0)) + n) for n in trace.tokens]
        return Excerpt(trace.prefix(trace.tokens[-1]), spans + control(trace))

    def reading(traces: Sequence[Trace]) -> list[OracleCurve]:
        return [
            {
                "layers": {layer: rows[: len(trace.tokens)] for layer, rows in chances.items()},
                "at_commitment": {layer: rows[-1] for layer, rows in chances.items() if control(trace)},
            }
            for trace, chances in zip(traces, ask(traces, list(map(boundaries, traces))), strict=True)
        ]

    def other_spans(traces: Sequence[Trace]) -> list[OtherSpans]:
        swaps = [swapped(trace.row, trace.question, stage.chat) for trace in traces]
        rewritten = ask(traces, [Excerpt(swap.ids, [swap.span]) for swap in swaps])
        unrelated = ask(traces, [_unrelated(stage, trace) for trace in traces])
        return [
            {"other": swap.option, "swapped": _only_span(one), "unrelated": _only_span(other)}
            for swap, one, other in zip(swaps, rewritten, unrelated, strict=True)
        ]

    def basis(trace: Trace) -> object:
        return revision, wording, layers, [span.first for span in control(trace)]

    def control_basis(trace: Trace) -> object:
        return basis(trace), trace.row["judge_committed_answer"], stage.study.oracle.neutral_prompts

    stage.record(CURVES, "Oracle", stage.with_starts(stage.with_options), basis, reading)
    committed = [t for t in stage.traces if t.row["judge_committed_answer"] in t.question.listed and control(t)]
    stage.record(OTHER_SPANS, "Its control", committed, control_basis, other_spans)
    return layers


def _only_span(chances: ByLayer) -> dict[str, list[float]]:
    return {layer: only for layer, (only,) in chances.items()}


def _before(end: int) -> Span:
    return Span(max(1, end - SEGMENT), end - 1)


def _unrelated(stage: TimelineStage, trace: Trace) -> Excerpt:
    """A neutral prompt's words, less any that name an option, as if the model had said them in reply to it."""
    prompts = stage.study.oracle.neutral_prompts
    prompt = text = prompts[int(fingerprint(trace.key), 16) % len(prompts)]
    words = Words(trace.question.options or dict.fromkeys(trace.question.listed, ()))
    for mention in reversed(words.mentions(prompt)):
        text = text[: mention.start] + text[mention.end :]
    ids = stage.chat.prompt([("user", text)]) + stage.chat.encode(text)
    return Excerpt(ids, [_before(len(ids))])
