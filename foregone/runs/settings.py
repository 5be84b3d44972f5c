"""Every setting, defined once: its type, default, help and kind. Flags are made from these."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class Kind(Enum):
    RESULT = "changes results: a run never mixes two values"
    EXTENT = "extends a run: what is done stays, and more is added"
    FREE = "changes no record, and is not carried to the next command"


RESULT, EXTENT, FREE = Kind
Mode = Literal["token", "vote", "segment"]

WEIGHT_BYTES = {"float32": 4, "bfloat16": 2, "int8": 1, "nf4": 0.6}
QUANTISED = ("int8", "nf4")
"""These store the blocks' weights in 8 or 4 bits, and compute in bfloat16."""

SMALL_JUDGE, SERVED = "tagger", "served"
SMALL_SUBJECT = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_BYTES = 2 * 2**30
PAPER_SUBJECT = "Qwen/Qwen3-8B"
PAPER_BYTES = 22 * 2**30
"""Qwen3-8B's weights in bfloat16, with room for a cache."""
PAPER_PLAYERS = {"google/gemma-3-27b-it": 58 * 2**30, "google/gemma-3-12b-it": 28 * 2**30}
"""The models of the twenty-questions post, with the room that each needs."""

_POST_CLASSES = {"min_class": 2, "balance": False}
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "rollouts": {"model": PAPER_SUBJECT, "n": 20, "top_k": 20},
        "judge": {"judge_model": PAPER_SUBJECT},
        "oracle": {"select": "paper"},
        "timeline": {"reader": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "chosen": 24},
        "play": {"model": next(iter(PAPER_PLAYERS)), "games": 600, "assigned": 120, "replies": "free"},
        "probe": _POST_CLASSES,
        "patch": {"min_class": 2, "anchors": ["main"], "trials": 192, "deciding_trials": 870, "bands": 4},
        "steer": {"min_class": 2, "anchors": ["main"], "trials": 192, "alphas": [1, 3, 10], "doses": [0.03, 0.1, 0.3]},
        "sae": _POST_CLASSES,
    },
    "small": {
        "rollouts": {"model": SMALL_SUBJECT, "n": 8},
        "judge": {"judge_model": SMALL_JUDGE},
        "oracle": {"select": "all"},
        "timeline": {"reader": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        # Its games differ less at Ready than bfloat16 rounds them.
        "play": {"model": SMALL_SUBJECT, "games": 96, "assigned": 24, "replies": "limited", "dtype": "float32"},
        "probe": {},
        "patch": {"anchors": ["few"], "trials": 16, "deciding_trials": 48, "bands": 2},
        "steer": {"anchors": ["few"], "trials": 16, "alphas": [3, 10], "doses": [0.3]},
        "sae": {},
    },
}
PAPER_TIMELINE: dict[str, dict[str, Any]] = {"paper": {"instruments": []}, "small": {"instruments": [], "chosen": 2}}
"""By preset, the car wash's timeline where no flag asks for one."""
SMOKE = {"n": 1, "max_new_tokens": 48}


class Flags(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class Settings(Flags):
    device: Annotated[str, FREE] = "auto"
    """cpu, cuda, cuda:N or mps; auto takes an accelerator if there is one, and several GPUs if one is too small"""

    @classmethod
    def of_kind(cls, *kinds: Kind) -> set[str]:
        return {name for name, field in cls.model_fields.items() if any(k in field.metadata for k in kinds)}

    def results(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=self.of_kind(RESULT))


class ModelSettings(Settings):
    dtype: Annotated[Literal["float32", "bfloat16", "int8", "nf4"] | None, RESULT] = None
    """number format; int8 and nf4 quantise, which changes the activations (default: bfloat16 where the device \
has instructions for it, else float32)"""


class BatchSettings(Settings):
    batch_size: Annotated[int, FREE, Field(ge=1)] = 128
    """the most replies decoded at once; fewer if the cache would not hold them"""
    cache_gib: Annotated[float | None, FREE, Field(gt=0)] = None
    """memory for the cache, in GiB (default: half of what is free once the weights are loaded)"""


class EngineSettings(BatchSettings, ModelSettings):
    pass


class Serving(Settings):
    endpoint: Annotated[str | None, FREE] = None
    """a vLLM, SGLang or llama.cpp server, as in http://localhost:8000; its key is read from FOREGONE_API_KEY"""
    concurrency: Annotated[int, FREE, Field(ge=1, le=1024)] = 32
    """the most requests to a server at once"""
    timeout: Annotated[float, FREE, Field(gt=0)] = 900
    """seconds to wait for a server's reply before asking again"""


class Consulting(Serving):
    judge_endpoint: Annotated[str | None, FREE] = None
    """the server of a served judge, with its key in FOREGONE_JUDGE_API_KEY (default: --endpoint)"""


class RolloutSettings(Serving, EngineSettings):
    model: Annotated[str, RESULT]
    """the subject: a hub name or a folder"""
    n: Annotated[int, EXTENT, Field(ge=0, le=100_000)]
    """sampled rollouts per condition and thinking mode, beside one greedy"""
    seed_offset: Annotated[int, EXTENT, Field(ge=0)] = 0
    """the first sampled seed; a new offset adds rollouts to the run"""
    temperature: Annotated[float, RESULT, Field(gt=0)] = 0.7
    """temperature of the sampled rollouts"""
    top_p: Annotated[float, RESULT, Field(gt=0, le=1)] = 0.95
    """nucleus sampling; 1 is off"""
    top_k: Annotated[int, RESULT, Field(ge=0)] = 0
    """sample among this many tokens; 0 is off"""
    max_new_tokens: Annotated[int, EXTENT, Field(ge=1, le=1_000_000)] = 4096
    """token budget per reply; a larger one continues the replies that were cut off"""
    thinking: Annotated[Literal["both", "on", "off"], EXTENT] = "both"
    """thinking modes to run"""
    conditions: Annotated[list[str], EXTENT] = []
    """conditions to run (default: all of the study's)"""
    challenge: Annotated[bool, EXTENT] = True
    """ask the follow-up question"""


class JudgeSettings(Consulting, EngineSettings):
    judge_model: Annotated[str, RESULT]
    """any chat model; `tagger`, the built-in trained judge; a folder from train-judge; `words`; or `served` or \
`served:NAME`, a server's model"""
    audit: Annotated[list[Path], RESULT] = []
    """your own audit cases, in place of the built-in ones; add `builtin`, `carwash` or `general` to use both"""
    ungated: Annotated[bool, RESULT] = False
    """go on without a pass; every later result is stamped unvalidated"""
    labels: Annotated[Path | None, RESULT] = None
    """take a person's labels from this JSON Lines file, in place of a judge's"""
    limit: Annotated[int | None, FREE, Field(ge=1)] = None
    """label only the first so many rollouts for now"""


class SiteSettings(EngineSettings):
    oracle: Annotated[str | None, RESULT] = None
    """the oracle's adapter, a hub name or a folder (default: the subject model's own)"""
    layer: Annotated[int | None, RESULT, Field(ge=0)] = None
    """read the output of this block, counted from 0 (default: half depth)"""
    select: Annotated[Literal["paper", "all"], RESULT]
    """paper: four wrong rollouts per cell and every right one; all: each that commits 10+ tokens in"""
    as_published: Annotated[bool, RESULT] = False
    """as the paper's code does: capture with the oracle's adapter on, and use its positions for tokens and votes"""
    modes: Annotated[list[Mode], EXTENT] = ["token", "vote", "segment"]
    """injection modes to put through the positive control"""
    wordings: Annotated[list[str], EXTENT] = []
    """wordings to put through the positive control (default: all of the study's)"""
    only: Annotated[Literal["neutral", "control"] | None, FREE] = None
    """stop after the neutral baseline, or after the positive control"""


class Training(ModelSettings):
    dtype: Annotated[Literal["float32", "bfloat16"] | None, RESULT] = None
    """number format (default: bfloat16 where the device has instructions for it, else float32)"""
    out: Annotated[Path, FREE]
    """folder for the adapter; giving the command again resumes"""
    seed: Annotated[int, RESULT] = 0
    """seed for the examples and the adapter's first weights"""


class JudgeTraining(Training):
    base: Annotated[str, RESULT] = "cross-encoder/nli-deberta-v3-base"
    """the encoder to adapt"""
    cases: Annotated[list[Path], RESULT] = []
    """development cases (default: the built-in ones)"""
    epochs: Annotated[int, RESULT, Field(ge=1)] = 3
    """passes over the cases"""
    rank: Annotated[int, RESULT, Field(ge=1)] = 16
    """LoRA rank"""
    learning_rate: Annotated[float, RESULT, Field(gt=0)] = 5e-4
    """peak learning rate"""


class OracleTraining(Training, EngineSettings):
    model: Annotated[str, RESULT] = SMALL_SUBJECT
    """the model to train an oracle for: a hub name or a folder"""
    depths: Annotated[list[Annotated[int, Field(ge=0, lt=100)]], RESULT, Field(min_length=1)] = [50]
    """the depths to learn to read, in percent"""
    examples: Annotated[int, RESULT, Field(ge=1)] = 6400
    """training examples, each seen once"""
    held_out: Annotated[int, RESULT, Field(ge=1)] = 600
    """examples from unseen texts on which to score the adapter"""
    trial: Annotated[bool, FREE] = True
    """then train an organism, and see whether the oracle tells its answer before that is written"""
    rank: Annotated[int, RESULT, Field(ge=1)] = 8
    """LoRA rank"""
    learning_rate: Annotated[float, RESULT, Field(gt=0)] = 1e-3
    """peak learning rate"""
