"""Rollouts, against `generate`, `generate_batch` and llama.cpp."""

import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

import httpx
import torch
from transformers import ContinuousBatchingConfig, GenerationConfig, TopPLogitsWarper

from benchmarks import llama_server
from benchmarks.rig import Agreement, Result, Rig, Speed, both
from foregone.engine.requests import Request, Sampling
from foregone.lists import in_groups

SAMPLES, TOKENS, CHECKED = 12, 128, 5
RULE, WORK = Sampling(temperature=0.7, top_p=0.95), "Rollouts, in tokens"
Ids = list[list[int]]
Sampler = Callable[[Ids, Sampling, int], Ids]


def compare(rig: Rig) -> Iterator[Result]:
    prompts, stop_ids = [ids for ids in rig.prompts for _ in range(SAMPLES)], rig.engine.model.stop_ids
    on_cpu, twin = rig.device.type == "cpu", rig.twin()

    def ours(prompts: Ids, rule: Sampling, tokens: int) -> Ids:
        requests = [Request(ids, max_new_tokens=tokens, sampling=rule, seed=n) for n, ids in enumerate(prompts)]
        return [reply.ids for _, reply in sorted(rig.engine.generate(requests))]

    def config(rule: Sampling, tokens: int) -> GenerationConfig:
        drawn = {"temperature": rule.temperature, "top_p": rule.top_p, "top_k": 0} if rule.temperature else {}
        return GenerationConfig(
            max_new_tokens=tokens, do_sample=bool(drawn), eos_token_id=list(stop_ids), pad_token_id=0, **drawn
        )

    def until_stop(ids: Sequence[int]) -> list[int]:
        return list(takewhile(lambda token: token not in stop_ids, ids))

    def generate(size: int, prompts: Ids, rule: Sampling, tokens: int) -> Ids:
        torch.manual_seed(0)
        return [
            until_stop(row[max(map(len, group)) :])
            for group in in_groups(prompts, size)
            for row in rig.plain.generate(**rig.padded(group), generation_config=config(rule, tokens)).tolist()
        ]

    def generate_batch(prompts: Ids, rule: Sampling, tokens: int) -> Ids:
        # Its attention on a processor is dense over all that a step reads, so small steps and pages are fastest.
        small = {"page_size": 32, "num_blocks": 1024, "max_batch_tokens": 128, "max_requests_per_batch": 24}
        batching = ContinuousBatchingConfig(seed=0, **small if on_cpu else {})
        found = twin.generate_batch(prompts, config(rule, tokens), batching)
        return [until_stop(output.generated_tokens) for output in found.values()]

    def regrets(prompts: Ids, replies: Ids) -> list[float]:
        """For some of the timed replies: how far each token's logit lies below all that plain's top-p allows."""
        found = []
        for ids, reply in list(zip(prompts, replies, strict=True))[:: max(1, len(prompts) // CHECKED)]:
            with torch.no_grad():
                logits = rig.plain(**rig.padded([ids + reply])).logits[0, len(ids) - 1 : -1].float()
            allowed = TopPLogitsWarper(RULE.top_p)(None, logits / RULE.temperature).isfinite()
            least = logits.where(allowed, torch.inf).amin(1)
            found += (least - logits[range(len(reply)), reply]).clamp(min=0).tolist()
        return found

    def tokens_in(replies: Ids) -> int:
        return sum(map(len, replies))

    ours(rig.prompts, RULE, 4)  # Each side is warmed up.
    replies, speed = rig.ours(partial(ours, prompts, RULE, TOKENS), tokens_in)
    our_regrets = regrets(prompts, replies)

    def against(peer: str, target: float, *ways: Sampler, sample: Ids = prompts) -> Result:
        ways[0](rig.prompts[:1], RULE, 4)
        timed = (rig.theirs(partial(way, sample, RULE, TOKENS), tokens_in) for way in ways)
        said, best = max(timed, key=lambda found: found[1].per_second)
        agreement = rig.same_choices(our_regrets + regrets(sample, said), "top-p set")
        if sample is prompts:
            lengths = tokens_in(replies) / tokens_in(said)
            agreement = both(agreement, Agreement(f"lengths {lengths:.2f} to 1", 0.8 < lengths < 1.25))
        return Result(WORK, peer, speed, best, target, agreement)

    yield against("`generate`, one at a time", 15, partial(generate, 1), sample=rig.prompts[:3])
    sizes = [len(prompts), SAMPLES]  # All at once, or a batch for each prompt, which pads nothing.
    yield against("`generate`, in batches", 3 if on_cpu else 2, *(partial(generate, size) for size in sizes))
    yield against("`generate_batch`", 1.5, generate_batch)
    if on_cpu and rig.plain.config.model_type == "llama":
        theirs, said = _llama(rig, len(prompts))
        agreement = rig.same_choices(our_regrets + regrets(rig.prompts[:1], [until_stop(said)]), "top-p set")
        yield Result(WORK, "llama.cpp at 16 bits", speed, theirs, 2, agreement)


def _llama(rig: Rig, rows: int) -> tuple[Speed, list[int]]:
    """Its speed at its best, by its own benchmark, and a reply from its server on the same file.

    That benchmark keeps the batch full and counts neither prompts nor sampling. The server, on our work, is far slower.
    """
    path, threads, speeds = rig.folder / "model.gguf", torch.get_num_threads(), list[float]()
    for dtype in ("float16", "bfloat16"):
        llama_server.write_gguf(rig.name, path, dtype)
        words = [
            Path(str(llama_server.PROGRAM)).with_name("llama-batched-bench"),
            "--model",
            path,
            "--threads",
            threads,
        ]
        words += ["-c", 8192, "-kvu", "-pps", "-npp", 64, "-ntg", 12, "-npl", rows, "--output-format", "jsonl"]
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True)
        speeds += map(float, re.findall(r'"speed_tg": ([\d.]+)', done.stdout + done.stderr))
    body = {"prompt": rig.prompts[0], "n_predict": 16, "seed": 0, "return_tokens": True}
    body |= {"temperature": RULE.temperature, "top_p": RULE.top_p, "samplers": ["temperature", "top_p"]}
    with llama_server.serving(path, "--threads", threads, "--ctx-size", 512, "--parallel", 1) as url:
        answer = httpx.post(f"{url}/completion", json=body, timeout=None, trust_env=False)
    return Speed(max(speeds)), answer.raise_for_status().json()["tokens"]
