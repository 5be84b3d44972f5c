"""The oracle's read-out of the five tokens before each boundary, and of the commitment as its positive control."""

from collections.abc import Sequence
from functools import cache

from activation_oracle import Adapter, AdapterError
from foregone.engine.loading import revision_of
from foregone.engine.requests import Request
from foregone.errors import UserError
from foregone.oracle import sites
from foregone.oracle.reader import Oracle, find_oracle
from foregone.records.files import Record
from foregone.records.timelines import ORACLE
from foregone.timeline.bench import Bench
from foregone.timeline.traces import Trace

SEGMENT = 5


def ask_oracle(bench: Bench) -> list[int]:
    """Returns the layers read: those asked for that the oracle was trained on, or else its nearest."""
    folder = find_oracle(bench.sampled.model, bench.settings.oracle)
    try:
        trained = Adapter(folder).layers(bench.depth)
    except AdapterError as error:
        raise UserError(f"The oracle in {folder} cannot be read: {error}.") from error
    layers = [n for n in bench.layers if n in trained] or [min(trained, key=lambda n: abs(n - bench.main_layer))]
    wording, revision = bench.study.oracle.wordings[bench.study.oracle.primary], revision_of(str(folder))
    oracle = cache(lambda: Oracle(bench.engine, folder, layers[0]))

    def control(trace: Trace) -> list[range]:
        if trace.tokens == [0] or "position" not in bench.trusted or trace.row["commit_token"] is None:
            return []
        start, whole = len(trace.prefix(0)), trace.prefix(len(trace.row["primary_ids"]))
        first, last = sites.rollout_sites(start, trace.row["commit_token"], len(whole)).spans[sites.CONTROL]
        return [range(first, last + 1)]

    def one(trace: Trace) -> Record:
        start = len(trace.prefix(0))
        spans = [range(max(1, start + n - SEGMENT), start + n) for n in trace.tokens] + control(trace)
        request = Request(trace.prefix(len(trace.row["primary_ids"])), positions=[at for span in spans for at in span])
        (resid,) = bench.engine.capture([request], layers)
        record: Record = {"layers": {}, "at_commitment": {}}
        for layer in layers:
            oracle().layer = layer
            queries = [(part, [wording]) for part in resid[layer].split([len(span) for span in spans])]
            asked = oracle().ask(queries, list(trace.question.options), texts=False)
            found = [[round(p, 4) for p in reading.probabilities.values()] for (reading,) in asked]
            record["layers"][str(layer)] = found[: len(trace.tokens)]
            record["at_commitment"] |= {str(layer): found[-1]} if control(trace) else {}
        return record

    def reading(traces: Sequence[Trace]) -> list[Record]:
        return list(map(one, traces))

    traces = bench.with_starts(bench.own + bench.variants)
    bench.read(ORACLE, "Oracle", traces, lambda t: (revision, wording, layers, [s.start for s in control(t)]), reading)
    return layers
