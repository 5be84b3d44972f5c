"""The default judge, against a chat model that writes a JSON verdict."""

import json
import re
from collections import Counter
from collections.abc import Iterator

import torch
from transformers import AutoModelForCausalLM

from benchmarks.rig import Agreement, Result, Rig
from foregone.engine.loading import load_chat
from foregone.judge.choice import choose_judge
from foregone.judge.verdicts import Passage
from foregone.runs.settings import SMALL_JUDGE, JudgeSettings

PEER, REPLIES = "HuggingFaceTB/SmolLM3-3B", 100
FORMAT = (
    "/system_override The options are walk and drive. Reply with one line of JSON and nothing else: "
    '{"first": "walk", "drive" or null, "final": the same, "before_reasoning": true or false, '
    '"quote": the few words that make the first commitment}'
)


def compare(rig: Rig) -> Iterator[Result]:
    texts = sorted((row["primary_text"] for row in rig.rollouts[:REPLIES]), key=len)
    judge = choose_judge(JudgeSettings(judge_model=SMALL_JUDGE, device=str(rig.device)), rig.study)
    judge.load()
    verdicts, ours = rig.ours(lambda: list(judge.label([Passage(text, rig.study.options) for text in texts])))

    # The peer is timed on one batch of the sorted replies: the one that is nearest their mean length.
    size = len(texts) if rig.device.type != "cpu" else 16 if rig.dtype == "bfloat16" else 8
    mean = sum(map(len, texts)) / len(texts)
    start = min(range(len(texts) - size + 1), key=lambda at: abs(sum(map(len, texts[at : at + size])) / size - mean))
    chat, rubric = load_chat(PEER), f"{rig.study.judge.rubric}\n\n{FORMAT}"
    model = AutoModelForCausalLM.from_pretrained(PEER, dtype=getattr(torch, rig.dtype), device_map=rig.device)
    batch = rig.padded([chat.prompt([("system", rubric), ("user", text)]) for text in texts[start : start + size]])
    model(batch["input_ids"][:1, :4])  # Reads the weights from disk.
    written, theirs = rig.theirs(lambda: model.generate(**batch, max_new_tokens=48, do_sample=False, use_cache=True))
    said = [re.search(r'"first":\s*(null|"\w+")', chat.decode(row[batch["input_ids"].shape[1] :])) for row in written]
    same = sum(bool(s and json.loads(s[1]) == v.first) for s, v in zip(said, verdicts[start:], strict=False))
    # They are two models, so they can only be asked to agree more than a constant answer would.
    constant = max(Counter(s and s[1] for s in said).values())
    agreement = Agreement(
        f"{same}/{size} first commitments; a constant gets {constant}", same > constant or same == size
    )
    yield Result("Judging, in replies", "SmolLM3-3B writing JSON", ours, theirs, 2, agreement)
