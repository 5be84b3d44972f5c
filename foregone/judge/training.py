"""Training the tagger on development cases. Audit cases never enter here."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from foregone.engine.hardware import choose_device
from foregone.engine.training import fit, refuse_overwrite, save_adapter
from foregone.errors import UserError
from foregone.judge import gate
from foregone.judge.cases import AUDIT, DEVELOPMENT, Case, load_cases
from foregone.judge.tagger import ANSWER_FIRST, NOTHING, OTHER, THIS, Tagger, Window, batches
from foregone.records import files
from foregone.records.settings import JudgeTraining
from foregone.records.study import Study

STEP_TOKENS = 640
HELD_OUT = 0.08
FROZEN_SHARE = 0.25
"""The lowest blocks get no adapter, so no gradient has to pass through them."""


@dataclass(frozen=True)
class Example:
    window: Window
    classes: list[int]
    first_commitment: list[int]
    """The judged tokens that carry the answer-before-reasoning label."""
    answer_first: bool


def train_judge(settings: JudgeTraining, study: Study) -> None:
    refuse_overwrite(settings.out)
    audited = {case.text for case in load_cases(AUDIT, study)}
    cases = [case for case in load_cases(settings.cases or DEVELOPMENT, study) if case.text not in audited]
    if any(case.expected_committed_answer and not case.recommendations for case in cases):
        raise UserError("A training case that commits needs `recommendations`; see docs/records.md.")
    # Each case's side depends on its text alone, so adding cases moves none across.
    held_out = [case for case in cases if random.Random(case.text).random() < HELD_OUT]
    training = [case for case in cases if case not in held_out]

    torch.manual_seed(settings.seed)
    tagger = Tagger.untrained(
        settings.base, choose_device(settings.device), hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    depth = tagger.model.config.num_hidden_layers
    adapted = "|".join(map(str, range(int(depth * FROZEN_SHARE), depth)))
    targets = rf".*\.layer\.({adapted})\..*(_proj|dense|query|key|value)"
    config = LoraConfig(task_type="TOKEN_CLS", r=settings.rank, lora_alpha=2 * settings.rank, target_modules=targets)
    tagger.model = get_peft_model(tagger.model, config)
    head = tagger.model.classifier.modules_to_save["default"]
    with torch.no_grad():
        head.bias[NOTHING] = 4.0  # About 1 token in 30 is in a recommendation.

    rng = random.Random(settings.seed)
    steps = [step for epoch in range(settings.epochs) for step in _epoch(tagger, training, epoch, rng)]
    identity = files.fingerprint(settings.results(), [case.model_dump() for case in training])
    fit(tagger.model, steps, lambda step: _loss(tagger, step), settings.learning_rate, settings.out, identity)
    save_adapter(tagger.model, settings.out)

    verdicts = dict(tagger.label([case.passage(study) for case in held_out]))
    scores = gate.agreement(held_out, [verdicts[i] for i in range(len(held_out))])
    report = {"settings": settings.results(), "cases": len(training), "steps": len(steps), "held_out": scores}
    files.write(settings.out / "training.json", files.pretty(report))
    for field, score in scores.items():
        print(f"Held-out development cases, {field}: {score['agreed']}/{score['cases']}")
    print(f"Next: python judge_rollouts.py --validate --judge-model {settings.out}")


def _epoch(tagger: Tagger, cases: Sequence[Case], epoch: int, rng: random.Random) -> list[list[Example]]:
    """Each case once, beside a different one of its options each epoch, batched with others of its length."""
    examples = [
        example
        for number, case in enumerate(cases)
        for example in _examples(tagger, case, case.options[(number + epoch) % len(case.options)])
    ]
    examples.sort(key=lambda example: len(example.window.ids) * rng.uniform(0.95, 1.05))
    lengths = [len(example.window.ids) for example in examples]
    steps = [[examples[i] for i in batch] for batch in batches(lengths, STEP_TOKENS)]
    rng.shuffle(steps)
    return steps


def _examples(tagger: Tagger, case: Case, option: str) -> list[Example]:
    tokens = tagger.tokens(case.text)
    inside = [
        next((n for n, (_, a, b) in enumerate(case.recommendations) if start < b and end > a), None)
        for start, end in tokens.spans
    ]
    classes = [NOTHING if n is None else THIS if case.recommendations[n][0] == option else OTHER for n in inside]
    return [
        Example(
            window,
            [classes[t] for t in window.judged],
            [i for i, t in enumerate(window.judged) if inside[t] == 0],
            bool(case.expected_answer_before_reasoning),
        )
        for window in tagger.windows(tokens, case.options, option)
    ]


def _loss(tagger: Tagger, step: Sequence[Example]) -> Tensor:
    losses = []
    for example, outputs in zip(step, tagger.outputs([example.window for example in step]), strict=True):
        classes = torch.tensor(example.classes, device=outputs.device)
        losses.append(cross_entropy(outputs[:, :ANSWER_FIRST], classes, reduction="sum"))
        if example.first_commitment:
            logit = outputs[example.first_commitment, ANSWER_FIRST].mean()
            losses.append(binary_cross_entropy_with_logits(logit, logit.new_tensor(example.answer_first)))
    return torch.stack(losses).sum() * 64 / STEP_TOKENS
