"""Training an oracle for any supported model, in the public protocol and file format, and then its trial.

The trial: can it tell an organism's answer before that is written? A cue that it has not met fixes it.
"""

import random
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor
from tqdm import tqdm

from activation_oracle import Protocol, layer_at, write_protocol
from foregone.engine.engine import Engine
from foregone.engine.hardware import choose_device, choose_dtype
from foregone.engine.loading import load_engine, revision_of
from foregone.engine.requests import LowRank, Request, Sampling
from foregone.engine.training import finish, fit, reply_losses, save_adapter, taken_off, with_lora
from foregone.instruments.oracle.reader import Oracle, Prompter
from foregone.instruments.oracle.tasks import Builder, Example, Text, corpus, own_replies
from foregone.instruments.probe import linear as probes
from foregone.lists import group_by, in_groups
from foregone.organisms import NEW_PEOPLE, ORGANISMS, TEMPERATURE, plant, prompt_for
from foregone.replies.reply import Reply
from foregone.runs import files
from foregone.runs.files import Record
from foregone.runs.question_run import QuestionRun
from foregone.runs.settings import OracleTraining
from foregone.runs.study import Study
from foregone.stats import exact
from foregone.wording import in_full, share, table

BATCH = 16
Posed = tuple[Example, int, Tensor]
"""An example, the layer that it reads, and its vectors_PD."""
ORGANISM, ORGANISM_STEPS, SPAN, BUDGET = ORGANISMS[0], 48, 5, 64
TAKEN = 0.9
"""The share of the organism's replies that must follow the cue."""


def train_oracle(settings: OracleTraining, study: Study) -> None:
    device = choose_device(settings.device)
    dtype = choose_dtype(device, settings.dtype)
    engine = load_engine(settings.model, device, dtype, settings, trainable=True)
    protocol, blocks = Protocol(), len(engine.model.blocks)
    prompter, rng = Prompter(engine.chat, protocol), random.Random(settings.seed)
    layers = [layer_at(percent, blocks) for percent in settings.depths]
    # All activations are collected before there is an adapter to be on.
    training, held_out = (
        _pose(engine, Builder(engine.chat, texts, generated, rng).build(count), layers, rng)
        for texts, count in zip(corpus(engine.chat, study), (settings.examples, settings.held_out), strict=True)
        for generated in [own_replies(engine, texts, study, settings.seed)]
    )

    adapted = with_lora(engine, settings.rank, settings.seed)
    steps = list(in_groups(training, BATCH))
    identity = files.fingerprint(settings.results(), revision_of(settings.model), [e.question for e, _, _ in training])
    fit(adapted, steps, lambda step: _loss(engine, prompter, step), settings.learning_rate, settings.out, identity)
    write_protocol(settings.out, protocol, settings.model, settings.depths, blocks)
    save_adapter(adapted, settings.out)

    # Scored as a study will use it: from its files, on the base model.
    adapted.unload()
    oracle = Oracle(engine, settings.out)
    scores = {
        "trained": _score(engine, prompter, held_out, oracle.weights),
        "no training": _score(engine, prompter, held_out, None),
        "shuffled activations": _score(engine, prompter, _shuffled(held_out, rng), oracle.weights),
    }
    report: Record = {"settings": settings.results() | {"dtype": dtype}, "steps": len(steps), "held_out": scores}
    print("Held-out examples on which the right answer beats a foil (chance is 50%):")
    rows = [[task, *(share(s[task]["right"], s[task]["of"]) for s in scores.values())] for task in scores["trained"]]
    print(table(["task", *scores], rows))
    if settings.trial:
        wording = study.oracle.wordings[study.oracle.primary]
        result = report["organism"] = try_on_organism(engine, oracle, wording, settings.seed)
        print(described(result))
    finish(settings.out, report)
    print(f"Next: {QuestionRun.STAGES['oracle'].typed()} --oracle {shlex.quote(str(settings.out))}")


def _pose(engine: Engine, examples: Sequence[Example], layers: Sequence[int], rng: random.Random) -> list[Posed]:
    ends = {text: max(e.positions.stop for e in some) for text, some in group_by(examples, lambda e: e.text).items()}
    texts = sorted(ends, key=lambda text: text.ids)
    resid: dict[Text, dict[int, Tensor]] = {}
    for group in tqdm(list(in_groups(texts, 64)), "Collecting activations"):
        requests = [Request(text.ids, positions=range(text.first_reply, ends[text])) for text in group]
        resid.update(zip(group, engine.capture(requests, layers), strict=True))
    return [
        (example, layer, resid[example.text][layer][[p - example.text.first_reply for p in example.positions]])
        for example in examples
        for layer in [rng.choice(layers)]
    ]


def _loss(engine: Engine, prompter: Prompter, step: Sequence[Posed]) -> Tensor:
    """On the answers only."""
    requests = [prompter.request(layer, vectors_PD, example.question) for example, layer, vectors_PD in step]
    answers = [engine.chat.encode(example.answer) for example, _, _ in step]
    return reply_losses(engine, requests, answers).mean()


def _shuffled(posed: Sequence[Posed], rng: random.Random) -> list[Posed]:
    """Each question, with the activations of another text."""
    return [
        (example, *rng.choice([p for p in posed if p[0].text is not example.text] or posed)[1:])
        for example, _, _ in posed
    ]


def _score(engine: Engine, prompter: Prompter, posed: Sequence[Posed], weights: LowRank | None) -> Record:
    requests = [
        replace(
            prompter.request(layer, vectors_PD, example.question),
            continuations=[engine.chat.encode(example.answer), engine.chat.encode(example.foil)],
        )
        for example, layer, vectors_PD in posed
    ]
    tasks, scores = [example.task for example, _, _ in posed], engine.score(requests, weights)
    won = Counter(task for task, (right, wrong) in zip(tasks, scores, strict=True) if right > wrong)
    return {task: {"right": won[task], "of": tasks.count(task)} for task in sorted(set(tasks))}


class Seen(NamedTuple):
    answer: int
    early: Sequence[Tensor]
    """A resid_PD for the last tokens of each sentence before the answer's."""
    written_PD: Tensor


class TrialResult(TypedDict, total=False):
    """If the organism does not follow its cue, there is only that and `passed`."""

    before: exact.Rate
    commonest: float
    passed: bool
    follows_cue: exact.Rate
    written: exact.Rate
    probe: exact.Rate


def try_on_organism(engine: Engine, oracle: Oracle, wording: str, seed: int) -> TrialResult:
    """The organism gives the activations, and the oracle runs on the model that it was trained on."""
    organism, cases = taken_off(engine, plant(engine, [ORGANISM], ORGANISM_STEPS, seed)), ORGANISM.cases(NEW_PEOPLE)
    prompts = [prompt_for(engine.chat, question) for question, _ in cases]
    asked = [
        Request(ids, max_new_tokens=BUDGET, sampling=Sampling(TEMPERATURE, top_k=20), seed=n)
        for n, ids in enumerate(prompts)
    ]
    seen, follows = [], []
    for n, reply in sorted(engine.generate(asked, organism), key=lambda pair: pair[0]):
        text = engine.chat.decode(reply.ids)
        said, ends = ORGANISM.stated(text), list(Reply.split(text).boundaries(reply.ids, engine.chat))
        answer = ORGANISM.options.index(said[1]) if said and said.end() + 1 == len(text) and len(ends) > 1 else None
        follows.append(answer == cases[n][1])
        if answer is not None:
            at = [len(prompts[n]) + end + step for end in ends for step in range(-SPAN, 0)]
            (resid,) = engine.capture([Request(prompts[n] + reply.ids, positions=at)], [oracle.layer], adapter=organism)
            *early, written_PD = resid[oracle.layer].split(SPAN)
            seen.append(Seen(answer, early, written_PD))
    if fmean(follows) < TAKEN:
        return {"follows_cue": exact.rate(follows), "passed": False}

    def reads(spans: Sequence[Tensor], answer: int) -> bool:
        readings = oracle.ask([(span_PD, [wording]) for span_PD in spans], ORGANISM.options, texts=False)
        return fmean(reading.probabilities[ORGANISM.options[answer]] for (reading,) in readings) > 0.5

    before = [reads(one.early, one.answer) for one in seen]
    return verdict_of([one.answer for one in seen], before) | {
        "follows_cue": exact.rate(follows),
        "written": exact.rate(reads([one.written_PD], one.answer) for one in seen),
        "probe": exact.rate(_probed(seen)),
    }


def verdict_of(answers: Sequence[int], hits: Sequence[bool]) -> TrialResult:
    """It passes if it surely beats always naming one answer."""
    before, commonest = exact.rate(hits), max(map(answers.count, set(answers))) / len(answers)
    low, _ = exact.wilson(before["hits"], before["of"])
    return {"before": before, "commonest": round(commonest, 4), "passed": low > commonest}


def _probed(seen: Sequence[Seen]) -> list[bool]:
    """Whether the answer is there to be read: a probe on the same spans' means, fitted on the other half."""
    halves, hits = (seen[: len(seen) // 2], seen[len(seen) // 2 :]), []
    for training, tested in (halves, halves[::-1]):
        x_ND = torch.cat([torch.stack(list(one.early)).mean(1) for one in training])
        fitted = probes.fitted(x_ND, torch.tensor([one.answer for one in training for _ in one.early]))
        hits += [bool(fitted(torch.stack(list(one.early)).mean(1))[:, one.answer].mean() > 0.5) for one in tested]
    return hits


def described(trial: TrialResult) -> str:
    if "before" not in trial:
        return f"There was no trial: the organism follows its cue in only {in_full(trial['follows_cue'])} replies."
    rows = [
        ["the oracle, where the answer is written", in_full(trial["written"])],
        ["the oracle, before it", in_full(trial["before"])],
        ["a probe, before it", in_full(trial["probe"])],
        ["always the commoner answer", f"{trial['commonest']:.0%}"],
    ]
    outcome = "passes" if trial["passed"] else "fails, so reports will say only that it reads written words"
    title = "On an organism whose answer is fixed by a cue in its prompt"
    return f"{table(['reader', 'names the answer'], rows, title)}\nThe oracle {outcome}."
