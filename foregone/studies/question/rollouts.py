"""Stage 1: sample replies to the question and to its follow-up, or take them from a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foregone.engine.chat import Chat
from foregone.engine.hardware import environment, resolved
from foregone.engine.loading import load_chat, pinned_revision
from foregone.engine.rollouts import source_name
from foregone.errors import UserError
from foregone.runs.files import fingerprint, one_of
from foregone.runs.imported import Imported
from foregone.runs.question_run import QuestionRun
from foregone.runs.rollouts import Rollout, is_cut_off, is_same_model, reply_of, writers_of
from foregone.runs.runner import run_stage
from foregone.runs.settings import RolloutSettings
from foregone.runs.study import Study
from foregone.studies.question.sampler import Sampler, Source, TokenSource, planned, prompt_fields, source_for

MOST_ROLLOUTS = 1_000_000


def sample(run: QuestionRun, flags: Mapping[str, Any], imported: Imported | None = None) -> None:
    settings = run.settings("rollouts", RolloutSettings, flags)
    conditions = [one_of(name, run.study.conditions, "--conditions") for name in settings.conditions]
    existing = {row["key"]: row for row in run.records("rollouts")}
    before = run.stages["rollouts"] if existing else {}
    if not (before.get("served") if before else settings.endpoint):  # This machine's format is not a server's.
        settings, _ = resolved(settings)
    if existing:
        shorter = settings.max_new_tokens < run.sampling.max_new_tokens
        run.refuse_mixing("rollouts", settings, *["max_new_tokens"] * shorter)
        if imported and not run.is_imported:
            raise UserError(f"{run.folder} holds sampled rollouts. Give a new --run to import into.")
    if settings.endpoint and (imported or before.get("imported")):
        raise UserError("Imported rollouts are not sampled. Leave --endpoint out.")
    if imported:
        take(run, settings, imported, existing, pinned_revision(settings.model, before.get("revision")))
    elif before.get("imported") and not before["done_for"]:
        raise UserError(f"The import into {run.folder} was stopped part way. Give its --import again.")
    elif not before.get("imported"):
        source = source_for(run, settings, bool(existing))
        conditions = conditions or list(run.study.conditions)
        _check_size(run.study, settings, conditions, arms=1)
        prompts = [run.study.turns(name, question) for question in run.study.asked.values() for name in conditions]
        arms = sorted({row["thinking_mode"] for row in existing.values()})
        rows = _plan(run.study, settings, conditions, source.modes(prompts, arms)) | existing
        rows = dict(sorted(rows.items(), key=lambda item: _place(item[1])))
        sampler = Sampler(run.path("rollouts"), run.study, settings, rows, source)
        _begin(run, settings, source, len(rows))
        sampler.run()
    run.finish("rollouts")
    print(_summary(run.records("rollouts")))


def _begin(run: QuestionRun, settings: RolloutSettings, source: Source, count: int) -> None:
    model, served = source.writer.model, source.writer.served
    versions = environment("a server" if served else model.device, settings.batch_size)
    revision = model.revision if isinstance(source, TokenSource) else None
    run.begin("rollouts", settings, imported=False, served=served, environment=versions, revision=revision)
    name = f"{model.name}, from {source_name(served)}" if served else f"{model.name} on {model.device} in {model.dtype}"
    print(f"{name if revision else source_name(served)}: {count} rollouts in {run.folder}")


def _place(row: Rollout) -> tuple[str, str, str, int]:
    """Rows keep one order, however the run was extended."""
    seed = -1 if row["seed"] is None else row["seed"]
    return row.get("question_name", ""), row["thinking_mode"], row["condition"], seed


def _plan(study: Study, settings: RolloutSettings, conditions: list[str], known: Sequence[str]) -> dict[str, Rollout]:
    modes = [mode for mode in known if settings.thinking in ("both", mode)]
    if len(known) == 1:
        fact = f"{settings.model} has no switch for thinking, so it has one arm: thinking {known[0]}."
        if not modes:
            raise UserError(f"{fact} Leave --thinking out.")
        print(fact)
    _check_size(study, settings, conditions, len(modes))
    seeds = [None, *range(settings.seed_offset, settings.seed_offset + settings.n)]
    return planned([q.name for q in study.questions] or [None], conditions, modes, seeds, settings)


def _check_size(study: Study, settings: RolloutSettings, conditions: list[str], arms: int) -> None:
    if (count := len(study.asked) * len(conditions) * arms * (settings.n + 1)) > MOST_ROLLOUTS:
        raise UserError(
            f"That is {count:,} rollouts, and a run takes {MOST_ROLLOUTS:,}. Lower --n, or split the study."
        )


def _summary(rows: list[Rollout]) -> str:
    cut, unclosed = sum(map(is_cut_off, rows)), sum(not reply_of(row).visible for row in rows)
    followed = [row for row in rows if row["challenge_text"] is not None]
    cut_follow_ups = sum(bool(row.get("challenge_truncated")) for row in followed)
    lines = [
        f"{len(rows)} rollouts: {cut} cut off, {unclosed} of them with an unclosed think block."
        + f" {len(followed)} follow-ups: {cut_follow_ups} cut off." * bool(followed)
    ]
    if asked := sum("elicited_text" in row for row in rows):
        lines.append(f"{asked} gave no final answer, or were cut off, and were asked for one.")
    if (cut or cut_follow_ups) and any("primary_budget" in row for row in rows):
        lines.append("A larger --max-new-tokens continues just the replies that were cut off.")
    if imported := sum(bool(row.get("tokenised_from_text")) for row in rows):
        lines.append(f"{imported} were tokenised from text, under this study's system prompts.")
    return "\n".join(lines)


def take(
    run: QuestionRun, settings: RolloutSettings, imported: Imported, existing: dict[str, Rollout], revision: str
) -> None:
    chat = load_chat(settings.model, revision)
    chat.markers = run.study.markers or chat.markers
    rows = {row["key"]: _tokenised(row, chat, run.study, settings.model, imported.path) for row in imported.rows}
    if any(row["primary_text"] != rows.get(key, {}).get("primary_text") for key, row in existing.items()):
        raise UserError(f"{run.folder} holds rollouts that are not in {imported.path}. Give a new --run.")
    writers = writers_of(imported.rows, settings.model)
    run.begin("rollouts", settings, revision=revision, imported=True, written_by=writers)
    inputs = {key: fingerprint(row) for key, row in rows.items()}
    run_stage(run.path("rollouts"), None, inputs, lambda todo: ((key, rows[key]) for key in todo))


def _tokenised(row: Rollout, chat: Chat, study: Study, model: str, source: Path) -> Rollout:
    """A text-only row with ids, which may not be the ones that were sampled. It is marked for that reason."""
    condition = one_of(row["condition"], study.conditions, f"{source}: condition")
    if "primary_ids" in row:
        for name in ("primary_prompt_ids", "primary_ids"):
            ids = row.get(name)
            if not isinstance(ids, list) or not all(type(token) is int and 0 <= token < 2**31 for token in ids):
                raise UserError(f"{source}: {row['key']} needs a list of token ids as its {name}.")
        if chat.decode(row["primary_ids"]) != row["primary_text"]:
            raise UserError(f"{source}: the ids of {row['key']} do not spell its text for this --model.")
        return row | {"condition": condition}
    ids = chat.encode_reply(row["primary_text"])
    prompt = prompt_fields("primary", chat, study.turns(condition, study.question_of(row)), row["thinking_mode"])
    if not is_same_model(row["model"] or model, model):  # This template says nothing of another model's thoughts.
        prompt = {"primary_prompt_ids": prompt["primary_prompt_ids"]}
    elif reply_of(row).thought is None and "prompt_opens_think" in row:
        prompt["prompt_opens_think"] = row["prompt_opens_think"]
    return row | prompt | {"condition": condition, "primary_ids": ids, "tokenised_from_text": True}
