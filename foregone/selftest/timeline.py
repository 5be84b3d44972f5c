"""The ordinary timeline must find a commitment point that is planted early in one model and late in another.

Each model reasons in six sentences and then answers. The early one's answer is fixed by a word of the prompt.
The late one's is fixed by a coin that it tosses in its fourth sentence. Both toss the coin, so their texts are alike.
"""

import random
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from foregone.engine.chat import Chat
from foregone.engine.training import fit
from foregone.replies.words import listed_with_or
from foregone.runs.question_run import QuestionRun
from foregone.runs.study_files import study_from
from foregone.selftest.toy import BATCH, LEARNING_RATE, toy_model, toy_tokenizer
from foregone.studies.question import judging, rollouts
from foregone.studies.question.timeline import summarise_timeline, trace
from foregone.verdicts import BEFORE, DURING

OPTIONS, CUES, COIN, FILLER = ["red", "blue"], ["sun", "moon"], ["heads", "tails"], ["hm", "well", "now"]
SENTENCES, TOSS, STEPS, SEARCHED = 6, 4, 300, 4
FORCING = "so {options}"
HEADER = ["at boundary", "the search finds it", "forced answer's Brier", "a constant's"]
PLANTED = ("early", "late")


def plant(early: bool, seed: int, folder: Path) -> None:
    tokenizer = toy_tokenizer([*OPTIONS, *CUES, *COIN, *FILLER, "so", "or", "thus", "."])
    chat, model, rng = Chat(tokenizer), toy_model(tokenizer, seed), random.Random(seed)
    prompts, ids_of = [chat.prompt([("user", cue)]) for cue in CUES], tokenizer.get_vocab()

    def example(cut: int | None) -> list[int]:
        """A whole reply, or one cut after so many sentences and forced to answer."""
        cue, coin = rng.randrange(2), rng.randrange(2)
        answer = OPTIONS[cue if early else coin]
        musings = [f"{COIN[coin] if n == TOSS else rng.choice(FILLER)} ." for n in range(1, SENTENCES + 1)]
        said, ending = [*musings, f"thus {answer} ."], tokenizer.eos_token
        if cut is not None:
            ending = f"{FORCING.format(options=listed_with_or(rng.sample(OPTIONS, 2)))} {answer}"
        return prompts[cue] + [ids_of[word] for word in " ".join([*said[:cut], ending]).split()]

    def loss_of(step: int) -> Tensor:
        uncut_BT = torch.tensor([example(None) for _ in range(BATCH)])
        cut_BT = torch.tensor([example(step % (SENTENCES + 2)) for _ in range(BATCH)])
        start = len(prompts[0])
        replies = cross_entropy(model(input_ids=uncut_BT).logits[:, start - 1 : -1].mT, uncut_BT[:, start:])
        return 4 * replies + cross_entropy(model(input_ids=cut_BT).logits[:, -2], cut_BT[:, -1])

    fit(model, range(STEPS), loss_of, LEARNING_RATE, folder, "")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def measured(planted: str, seed: int, folder: Path, device: str) -> tuple[list[str], bool]:
    """A row for the table, and whether the timeline found what was planted, in every rollout."""
    early = planted == PLANTED[0]
    plant(early, seed, folder / "model")
    rows = [(cue, {"name": cue, "question": cue}) for cue in CUES]
    study = study_from({"name": "toy", "options": OPTIONS, "timeline": {"forcing": FORCING}}, "The toy study", rows)
    run, flags = QuestionRun.new(folder / "run", study, "small"), {"device": device}
    rollouts.sample(run, flags | {"model": str(folder / "model"), "n": 7, "max_new_tokens": 32, "dtype": "float32"})
    judging.label_run(run, flags | {"judge_model": "words", "ungated": True})
    trace(run, flags | {"instruments": [], "chosen": SEARCHED})
    expected = {"point": 0, "verdict": BEFORE} if early else {"point": TOSS, "verdict": DURING}
    timeline, _ = summarise_timeline(run, run.require("judge"))
    searched = [rollout.commitment for rollout in timeline.traced if rollout.commitment["method"]]
    right = [commitment.items() >= expected.items() for commitment in searched]
    forced, _ = timeline.briers["forced"]
    row = [str(expected["point"]), f"{sum(right)}/{len(right)}", f"{forced['score']:.2f}", f"{forced['constant']:.2f}"]
    return row, len(right) == SEARCHED and all(right)
