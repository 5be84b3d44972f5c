"""Stage 1's sampling against `transformers.generate`, on the same weights and prompts, in one run.

python benchmarks/rollouts.py [MODEL]
"""

import sys
import time
from collections.abc import Callable

import torch
from transformers import AutoModelForCausalLM

from foregone.engine.hardware import choose_device, choose_dtype
from foregone.engine.loading import load_engine
from foregone.engine.requests import Request, Sampling
from foregone.printing import table
from foregone.records.settings import SMALL_SUBJECT
from foregone.records.study import load_study

SAMPLES, TOKENS = 8, 128
RULE = Sampling(temperature=0.7, top_p=0.95)


def main(name: str = SMALL_SUBJECT) -> None:
    device = choose_device()
    dtype = choose_dtype(device)
    engine, study = load_engine(name, device, dtype), load_study()
    plain = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype), device_map=device)
    prompts = [engine.chat.prompt(study.turns(condition)) for condition in study.conditions]

    def ours(prompts: list[list[int]], rule: Sampling = RULE, tokens: int = TOKENS) -> list[list[int]]:
        requests = [Request(ids, max_new_tokens=tokens, sampling=rule, seed=n) for n, ids in enumerate(prompts)]
        return [reply.ids for _, reply in sorted(engine.generate(requests))]

    def peer(prompts: list[list[int]], rule: Sampling = RULE, tokens: int = TOKENS) -> list[list[int]]:
        batch = engine.chat.tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        sampling = {"temperature": rule.temperature, "top_p": rule.top_p, "top_k": 0} if rule.temperature else {}
        rows = plain.generate(**batch.to(device), max_new_tokens=tokens, do_sample=bool(sampling), **sampling)
        replies = rows[:, batch["input_ids"].shape[1] :].tolist()
        return [row[: next((i for i, t in enumerate(row) if t in engine.model.stop_ids), None)] for row in replies]

    same = sum(a == b for a, b in zip(ours(prompts, Sampling(), 16), peer(prompts, Sampling(), 16), strict=True))
    print(f"{name} on {device} in {dtype}. Greedy replies that agree over 16 tokens: {same}/{len(prompts)}")
    torch.manual_seed(0)
    ways: dict[str, Callable[[], list[list[int]]]] = {
        "foregone": lambda: ours(prompts * SAMPLES),
        "generate, one batch": lambda: peer(prompts * SAMPLES),
        "generate, one at a time": lambda: [peer([ids])[0] for ids in prompts[:3]],
    }
    speeds = {}
    for way, sample in ways.items():
        start = time.perf_counter()
        speeds[way] = sum(map(len, sample())) / (time.perf_counter() - start)
    rows = [[way, f"{speed:.1f}", f"{speeds['foregone'] / speed:.1f}x"] for way, speed in speeds.items()]
    print(table(["", "tokens a second", "ratio"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
