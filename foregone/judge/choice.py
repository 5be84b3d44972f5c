"""From --judge-model to a judge. Its identity is known before any weights are loaded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from foregone.errors import UserError
from foregone.judge.verdicts import Judge, Passage, Verdict, WordJudge
from foregone.lists import in_groups
from foregone.runs.files import PACKAGE_DATA, digest, fingerprint, read_json
from foregone.runs.settings import SERVED, SMALL_JUDGE, JudgeSettings
from foregone.runs.study import Study
from foregone.runs.study_files import built_in

WORDS = "words"
PROTOCOL = 3
"""Part of every judge's identity: raise it when prompts or the reading of outputs change."""

GROUP = 32
"""Passages are labelled this many at a time, so that an interruption loses little."""


@dataclass(frozen=True)
class ChosenJudge:
    name: str
    identity: str
    """A fingerprint of everything that could change a label."""
    load: Callable[[], Judge]
    dtype: str | None = None
    group: int = GROUP

    def label(self, passages: Sequence[Passage]) -> Iterator[Verdict]:
        """Verdicts in the order given."""
        for group in in_groups(passages, self.group):
            verdicts = dict(self.load().label(group))
            yield from (verdicts[i] for i in range(len(verdicts)))


def choose_judge(settings: JudgeSettings, study: Study) -> ChosenJudge:
    name = settings.judge_model
    if name == WORDS:
        return ChosenJudge(name, fingerprint(PROTOCOL, name), WordJudge)
    if name.partition(":")[0] == SERVED:
        return _served(settings, study.judge.rubric)

    from foregone.engine.hardware import choose_device, choose_dtype
    from foregone.engine.loading import load_engine, revision_of

    device = choose_device(settings.device)
    folder = PACKAGE_DATA / "tagger" if name == SMALL_JUDGE else Path(name)
    if (folder / "adapter_config.json").exists():
        from foregone.judge.tagger import Tagger

        config = read_json(folder / "adapter_config.json")
        if config.get("task_type") != "TOKEN_CLS":
            raise UserError(f"{name} is an adapter, but not a judge from `foregone train-judge`.")
        if name == SMALL_JUDGE and study.judge.rubric != built_in().judge.rubric:
            raise UserError(
                "The built-in judge learnt the built-in rubric and cannot read this study's. "
                "Give a chat model as --judge-model, or take [judge] out of the study file."
            )
        base = config["base_model_name_or_path"]
        weights = digest((folder / "adapter_model.safetensors").read_bytes())
        identity = fingerprint(PROTOCOL, revision_of(base), weights, config.get("lora_alpha"), config.get("use_rslora"))
        return ChosenJudge(name, identity, cache(lambda: Tagger.load(base, folder, device)))

    from foregone.judge.chat import ChatJudge

    dtype, revision, rubric = choose_dtype(device, settings.dtype), revision_of(name), study.judge.rubric
    load = cache(lambda: ChatJudge(load_engine(name, device, dtype, settings, revision), rubric))
    return ChosenJudge(name, fingerprint(PROTOCOL, revision, dtype, rubric), load, dtype)


def _served(settings: JudgeSettings, rubric: str) -> ChosenJudge:
    from foregone.engine.endpoint import JUDGE_KEY, KEY, Endpoint
    from foregone.judge.chat import ServedJudge

    if not (address := settings.judge_endpoint or settings.endpoint):
        raise UserError(f"The judge {settings.judge_model} is a server's model. Give its --judge-endpoint.")
    name, key = settings.judge_model.partition(":")[2] or None, JUDGE_KEY if settings.judge_endpoint else KEY
    endpoint = Endpoint(address, settings, name, strict=True, key=key)
    identity = fingerprint(PROTOCOL, endpoint.identity, rubric)
    judge = ServedJudge(endpoint, rubric)
    return ChosenJudge(f"{SERVED}:{endpoint.name}", identity, lambda: judge, group=max(GROUP, 4 * settings.concurrency))
