"""Ask the oracle about neutral text, at the commitment, and before it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product
from pathlib import Path
from typing import Any

from foregone.engine.hardware import environment, resolved
from foregone.engine.loading import revision_of
from foregone.engine.pinned import PinnedModel
from foregone.engine.requests import Request
from foregone.errors import UserError
from foregone.instruments.oracle.adapters import find_oracle, passed_on_organism
from foregone.instruments.oracle.reader import Oracle, Reading, mean_probabilities
from foregone.instruments.oracle.spans import Excerpt, Query, Span, swapped
from foregone.lists import in_groups
from foregone.runs.files import Record, fingerprint, one_of
from foregone.runs.question_run import QuestionRun
from foregone.runs.rollouts import JudgedRollout
from foregone.runs.runner import run_stage
from foregone.runs.settings import QUANTISED, SiteSettings
from foregone.studies.question.carwash import inference, sites
from foregone.studies.question.carwash.sites import BEFORE, CONTROL, NEUTRAL, SITES, SWAPPED, SWAPS, Readout, Sites
from foregone.studies.question.judging import stamps

NEUTRAL_TOKENS = 256
CONTEXT_TOKENS = 25
MARGIN_TOKENS = 8
"""Text kept beyond the context, so that a word cut by its edge is still seen whole."""
VOTES_NEEDED = 3
SUBJECTS_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Subject:
    """A token sequence to probe: a rollout, or the reply to a neutral prompt."""

    key: str
    ids: list[int]
    sites: Sites
    columns: Readout
    """What its read-outs say of it: the rollout with its answer and mode, or the prompt's number."""
    as_published: bool

    def injections(self, site: str, mode: str) -> list[Span]:
        return sites.injections(site, self.sites.spans[site], mode, len(self.ids), self.as_published)

    @cached_property
    def excerpt(self) -> Excerpt:
        """With every position that any site and mode can ask for."""
        asked = product(self.sites.spans, ("segment", "vote"))
        return Excerpt(self.ids, [span for site, mode in asked for span in self.injections(site, mode)])


@dataclass(frozen=True)
class Probe:
    subject: Subject
    site: str
    mode: str
    wording: str

    @property
    def key(self) -> str:
        return f"{self.subject.key}/{self.site}/{self.mode}/{self.wording}"

    @property
    def spans(self) -> list[Span]:
        return self.subject.injections(self.site, self.mode)


def read_sites(run: QuestionRun, flags: Mapping[str, Any]) -> None:
    rows = run.require("judge")
    run.require_ids()
    if run.study.questions:
        raise UserError(f"This stage takes a study of one question; the timeline takes many. {run.next('timeline')}")
    if "position" not in run.trusted:
        raise UserError(
            "The commitments' positions have not passed the gate, and every site depends on them. Label the run "
            "with another --judge-model, with --labels that give positions, or with --ungated."
        )
    prober = _Prober(run, run.settings("oracle", SiteSettings, flags))
    settings, study = prober.settings, run.study
    wordings = [one_of(name, study.oracle.wordings, "--wordings") for name in settings.wordings]
    asked_before = [(r["question"], r["mode"]) for r in run.records("oracle") if r["question"] in study.oracle.wordings]
    primary = (study.oracle.primary, "segment")
    ways = list(dict.fromkeys([*product(wordings or study.oracle.wordings, settings.modes), primary, *asked_before]))
    selected = sites.select(rows, study, settings.select)
    chosen = [_rollout(row, settings.as_published) for row in selected]
    print(f"Probing {len(chosen)} of {len(rows)} rollouts (--select {settings.select}) in {settings.dtype}.")

    if run.stages.get("oracle", {}).get("identity") != prober.identity:
        # Loading checks that the adapter and layer fit, before the run takes them on.
        print(f"The oracle reads layer {prober.oracle.layer} of {run.model}.")
    notes = {"identity": prober.identity, "organism_passed": passed_on_organism(prober.folder)}
    run.begin("oracle", settings, **notes, environment=environment(prober.device, settings.batch_size))
    probes = _probes(prober.neutral_subjects(), NEUTRAL, ways)
    readouts = prober.read("Neutral baseline", probes, last=False)
    if settings.only != "neutral":
        probes += (at_commitment := _probes(chosen, [CONTROL], ways))
        readouts += prober.read("Positive control", at_commitment, last=False)
        so_far = inference.controls_of(readouts, list(study.options))
        copies = [prober.swapped(row) for row in selected if row["judge_committed_answer"] in study.options]
        worth_asking = [way for way in ways if way == primary or inference.recovers(so_far, *way)]
        at_swap = _probes(copies, [CONTROL], worth_asking)
        readouts += prober.read("With another option", at_swap, last=True, path=run.folder / SWAPS)
    controls = inference.controls_of(readouts, list(study.options))
    print(inference.controls_table(controls))
    if settings.only:
        print("Stopped early, as --only asks. Run this stage without it to probe before the commitment.")
        return

    passing = [way for way in ways if way == primary or inference.passing(controls, *way)]
    prober.read("Before the commitment", probes + _probes(chosen, BEFORE, passing), last=True)
    prober.record_sites(chosen)
    run.finish("oracle")
    early = sum(len(s.sites.too_early) for s in chosen)
    same = sum(len(s.sites.same_as) for s in chosen)
    print(f"P0-P4 were read with: {', '.join(f'{wording}/{mode}' for wording, mode in passing)}.")
    print(f"{early} sites do not exist, as the reply commits too early; {same} coincide with another.")
    for stamp in stamps(run):
        print(stamp)


def _probes(subjects: Sequence[Subject], wanted: Sequence[str], ways: Sequence[tuple[str, str]]) -> list[Probe]:
    """At those of the `wanted` sites that each subject has, in each (wording, mode)."""
    places = [(subject, site) for subject in subjects for site in subject.sites.spans if site in wanted]
    return [Probe(subject, site, mode, wording) for subject, site in places for wording, mode in ways]


def _rollout(row: JudgedRollout, as_published: bool) -> Subject:
    ids = row["primary_prompt_ids"] + row["primary_ids"]
    assert row["commit_token"] is not None and row["judge_committed_answer"] is not None
    columns = Readout(rollout=row["key"], answer=row["judge_committed_answer"], thinking=row["thinking_mode"])
    places = sites.rollout_sites(len(row["primary_prompt_ids"]), row["commit_token"], len(ids))
    return Subject(row["key"], ids, places, columns, as_published)


class _Prober:
    def __init__(self, run: QuestionRun, settings: SiteSettings) -> None:
        self.run, self.study = run, run.study
        # A model that had to be quantised is read as it ran.
        if (dtype := run.sampling.dtype) in QUANTISED and not settings.dtype:
            settings = settings.model_copy(update={"dtype": dtype})
        self.settings, self.device = resolved(settings)
        self.model = PinnedModel(run.model, run.revision, self.settings.dtype, settings)
        self.folder = find_oracle(run.model, settings.oracle)
        reader = (self.model.revision, self.settings.dtype, revision_of(str(self.folder)), settings.layer)
        # The default adds nothing, so that a run which lacks the setting keeps its read-outs.
        self.identity = fingerprint(*reader, *["as published"] * settings.as_published)

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle(self.model.engine, self.folder, self.settings.layer)

    def neutral_subjects(self) -> list[Subject]:
        prompts = {f"neutral/{n}": text for n, text in enumerate(self.study.oracle.neutral_prompts)}

        def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
            engine, keys = self.model.engine, list(todo)
            asked = [engine.chat.prompt([("user", prompts[key])]) for key in keys]
            requests = [Request(ids, max_new_tokens=NEUTRAL_TOKENS) for ids in asked]
            for i, reply in engine.generate(requests):
                texts = {"prompt": prompts[keys[i]], "text": engine.chat.decode(reply.ids)}
                yield keys[i], texts | {"prompt_ids": requests[i].ids, "ids": reply.ids}

        inputs = {key: fingerprint(self.model.revision, self.settings.dtype, text) for key, text in prompts.items()}
        return [
            Subject(row["key"], ids, places, {"prompt": number}, self.settings.as_published)
            for number, row in enumerate(run_stage(self.run.folder / "neutral.jsonl", "Neutral replies", inputs, work))
            for ids in [row["prompt_ids"] + row["ids"]]
            for places in [sites.neutral_sites(len(row["prompt_ids"]), len(ids))]
        ]

    def swapped(self, row: JudgedRollout) -> Subject:
        original = _rollout(row, self.settings.as_published)
        swap = swapped(row, self.study.question_of(row), self.model.chat)
        columns = original.columns | {"site": SWAPPED, "holds": swap.option}
        return replace(original, ids=swap.ids, sites=Sites({CONTROL: swap.span}, [], {}), columns=columns)

    def read(self, label: str, probes: Sequence[Probe], last: bool, path: Path | None = None) -> list[Readout]:
        """Until a file's last call, read-outs that belong to other calls are kept."""
        by_key = {p.key: p for p in probes}
        subjects = {s: fingerprint(s.ids, s.columns) for s in {p.subject for p in probes}}
        shared = fingerprint(self.identity, list(self.study.options.items()))
        inputs = {
            key: fingerprint(shared, subjects[p.subject], p.spans, self.study.oracle.wordings[p.wording])
            for key, p in by_key.items()
        }

        def work(todo: dict[str, Readout]) -> Iterator[tuple[str, Readout]]:
            ordered = sorted((by_key[key] for key in todo), key=lambda p: p.subject.key)
            groups = [list(group) for _, group in groupby(ordered, key=lambda p: p.subject)]
            for some in in_groups(groups, SUBJECTS_AT_ONCE):
                yield from self._ask([p for group in some for p in group])

        path = path or self.run.path("oracle")
        return run_stage(path, label, inputs, work, keep=lambda _: not last, together=lambda key: by_key[key].subject)

    def _ask(self, probes: Sequence[Probe]) -> Iterator[tuple[str, Readout]]:
        self.oracle.capture((p.subject.excerpt for p in probes), [self.oracle.layer], self.settings.as_published)
        # The single token is one of the five that vote, and is asked about once.
        wanted: dict[tuple[Subject, Span], dict[str, str]] = defaultdict(dict)
        for p in probes:
            for span in p.spans:
                wanted[p.subject, span][p.wording] = self.study.oracle.wordings[p.wording]
        queries = [Query(subject.excerpt, span, list(asked.values())) for (subject, span), asked in wanted.items()]
        answers = self.oracle.read(queries, list(self.study.options), self.oracle.layer, texts=True)
        readings = {place: dict(zip(wordings, next(answers), strict=True)) for place, wordings in wanted.items()}
        for p in probes:
            yield p.key, self._readout(p, [readings[p.subject, span][p.wording] for span in p.spans])

    def _readout(self, p: Probe, readings: Sequence[Reading]) -> Readout:
        votes = Counter(map(self.study.words.named, (reading.text for reading in readings)))
        verdict, count = votes.most_common(1)[0]
        needed = len(readings) // 2 + 1 if self.settings.as_published else VOTES_NEEDED
        if p.mode == "vote" and (count < needed or verdict not in self.study.options):
            verdict = "neither"
        readout = p.subject.columns | {
            "site": p.subject.columns.get("site", p.site),
            "mode": p.mode,
            "question": p.wording,
            "layer": self.oracle.layer,
            "first_token": p.spans[0].first,
            "last_token": p.spans[-1].last,
            "verdict": verdict,
            "probabilities": mean_probabilities([reading.probabilities for reading in readings]),
            "texts": [reading.text for reading in readings],
        }
        return readout | {"votes": dict(sorted(votes.items()))} if p.mode == "vote" else readout

    def record_sites(self, subjects: Sequence[Subject]) -> None:
        """Each probed rollout's sites with the text around them, so that later stages need no tokenizer."""
        by_key = {s.key: s for s in subjects}

        def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
            chat = self.model.chat
            for s in map(by_key.__getitem__, todo):
                spans = {}
                for site, (first, last) in s.sites.spans.items():
                    start = max(0, first - CONTEXT_TOKENS - MARGIN_TOKENS)
                    edges = (max(0, first - CONTEXT_TOKENS), first, last + 1, last + 1 + CONTEXT_TOKENS)
                    before, begin, end, after = (len(chat.decode(s.ids[start:edge])) for edge in edges)
                    text = chat.decode(s.ids[start : edges[-1] + MARGIN_TOKENS])
                    spans[site] = {"first_token": first, "last_token": last, "text": text}
                    spans[site] |= {"span": [begin, end], "context": [before, after]}
                yield s.key, {"sites": spans, "too_early": s.sites.too_early, "same_as": s.sites.same_as}

        run_stage(self.run.folder / SITES, None, {s.key: fingerprint(s.ids, s.sites) for s in subjects}, work)
