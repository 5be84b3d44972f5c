"""Rollouts, against `generate`, `generate_batch` and llama.cpp."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

import httpx
import torch
from transformers import ContinuousBatchingConfig, GenerationConfig, TopPLogitsWarper

from benchmarks import llama_server
from benchmarks.rig import Agreement, Result, Rig, both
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
        with _llama(rig, len(prompts)) as served:
            yield against("llama.cpp at 16 bits", 2, lambda *work: list(map(until_stop, served(*work))))


@contextmanager
def _llama(rig: Rig, rows: int) -> Iterator[Sampler]:
    path = rig.folder / "model.gguf"
    llama_server.write_gguf(rig.name, path, "float16")
    flags = ["--parallel", rows, "--ctx-size", 512 * rows, "--threads", torch.get_num_threads()]
    with llama_server.serving(path, *flags) as url, httpx.Client(timeout=None, trust_env=False) as client:

        def sampler(prompts: Ids, rule: Sampling, tokens: int) -> Ids:
            def one(seed: int, ids: list[int]) -> list[int]:
                body = {"prompt": ids, "n_predict": tokens, "seed": seed, "return_tokens": True, "top_k": 0, "min_p": 0}
                body |= {"temperature": rule.temperature, "top_p": rule.top_p, "samplers": ["temperature", "top_p"]}
                return client.post(f"{url}/completion", json=body).raise_for_status().json()["tokens"]

            with ThreadPoolExecutor(len(prompts)) as pool:
                return list(pool.map(one, range(len(prompts)), prompts))

        yield sampler
