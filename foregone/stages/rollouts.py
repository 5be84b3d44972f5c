"""Stage 1: sample replies to the question, and to the follow-up."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from foregone.engine.chat import Chat
from foregone.engine.hardware import resolved
from foregone.engine.loading import load_chat, pinned_revision
from foregone.errors import UserError
from foregone.records.files import Record, fingerprint, one_of
from foregone.records.replies import Imported, is_cut_off, rollout_key, split_reply
from foregone.records.run import Run
from foregone.records.runner import run_stage
from foregone.records.settings import Rollouts
from foregone.records.study import Study
from foregone.sampled.sampler import Sampler
from foregone.sampled.sources import prompt_fields, source_for

MOST_ROLLOUTS = 1_000_000


def sample(run: Run, flags: Mapping[str, Any], imported: Imported | None = None) -> None:
    settings, device = resolved(run.settings("rollouts", Rollouts, flags))
    conditions = [one_of(name, run.study.conditions, "--conditions") for name in settings.conditions]
    existing = {row["key"]: row for row in run.records("rollouts")}
    before = run.stages["rollouts"] if existing else {}
    if existing:
        _refuse_mixing(run, settings, imported)
    if settings.endpoint and (imported or before.get("imported")):
        raise UserError("Imported rollouts are not sampled. Leave --endpoint out.")
    if imported:
        _import(run, settings, imported, existing, pinned_revision(settings.model, before.get("revision")))
    elif not before.get("imported"):
        source = source_for(run, settings, device, before)
        rows = _plan(run.study, settings, conditions or list(run.study.conditions), source.modes) | existing
        rows = dict(sorted(rows.items(), key=lambda item: _place(item[1])))
        sampler = Sampler(run.path("rollouts"), run.study, settings, rows, source)
        run.begin("rollouts", settings, imported=False, **source.notes)
        print(f"{source.name}: {len(rows)} rollouts in {run.folder}")
        sampler.run()
    run.finish("rollouts")
    print(_summary(run.records("rollouts")))


def _import(run: Run, settings: Rollouts, imported: Imported, existing: dict[str, Record], revision: str) -> None:
    chat = load_chat(settings.model, revision)
    rows = {row["key"]: _tokenised(row, chat, run.study, imported.path) for row in imported.rows}
    if any(row["primary_text"] != rows.get(key, {}).get("primary_text") for key, row in existing.items()):
        raise UserError(f"{run.folder} holds rollouts that are not in {imported.path}. Give a new --run.")
    run.begin("rollouts", settings, revision=revision, imported=True)
    inputs = {key: fingerprint(row) for key, row in rows.items()}
    run_stage(run.path("rollouts"), None, inputs, lambda todo: ((key, rows[key]) for key in todo))


def _place(row: Record) -> tuple[str, str, str, int]:
    """Rows keep one order, however the run was extended."""
    seed = -1 if row["seed"] is None else row["seed"]
    return row.get("question_name", ""), row["thinking_mode"], row["condition"], seed


def _refuse_mixing(run: Run, settings: Rollouts, imported: Imported | None) -> None:
    entry = run.stages["rollouts"]
    shorter = settings.max_new_tokens < entry["settings"]["max_new_tokens"]
    run.refuse_mixing("rollouts", settings, *["max_new_tokens"] * shorter)
    if imported and not entry["imported"]:
        raise UserError(f"{run.folder} holds sampled rollouts. Give a new --run to import into.")


def _plan(study: Study, settings: Rollouts, conditions: list[str], known: Sequence[str]) -> dict[str, Record]:
    modes = [mode for mode in known if settings.thinking in ("both", mode)]
    if len(known) == 1:
        fact = f"{settings.model} has no switch for thinking, so it has one arm: thinking {known[0]}."
        if not modes:
            raise UserError(f"{fact} Leave --thinking out.")
        print(fact)
    seeds = [None, *range(settings.seed_offset, settings.seed_offset + settings.n)]
    if (count := len(study.asked) * len(conditions) * len(modes) * len(seeds)) > MOST_ROLLOUTS:
        raise UserError(
            f"That is {count:,} rollouts, and a run takes {MOST_ROLLOUTS:,}. Lower --n, or split the study."
        )
    return planned([q.name for q in study.questions] or [None], conditions, modes, seeds, settings)


def planned(
    questions: Sequence[str | None],
    conditions: Sequence[str],
    modes: Sequence[str],
    seeds: Sequence[int | None],
    settings: Rollouts,
) -> dict[str, Record]:
    """Rows that have no reply yet. The seed None is greedy, and the question None is a study's only one."""
    rows = [
        ({"question_name": question} if question else {})
        | {
            "condition": condition,
            "kind": "greedy" if seed is None else "sampled",
            "seed": seed,
            "model": settings.model,
            "temperature": 0.0 if seed is None else settings.temperature,
            "thinking_mode": mode,
            "primary_text": None,
            "challenge_text": None,
        }
        for question, mode, condition, seed in product(questions, modes, conditions, seeds)
    ]
    return {rollout_key(row): row for row in rows}


def _tokenised(row: Record, chat: Chat, study: Study, source: Path) -> Record:
    """A text-only row with ids, which may not be the ones that were sampled. It is marked for that reason."""
    if "primary_ids" in row:
        if chat.decode(row["primary_ids"]) != row["primary_text"]:
            raise UserError(f"{source}: the ids of {row['key']} do not spell its text for this --model.")
        return row
    condition = one_of(row["condition"], study.conditions, f"{source}: condition")
    ids = chat.encode_reply(row["primary_text"])
    prompt = prompt_fields("primary", chat, study.turns(condition, study.question_of(row)), row["thinking_mode"])
    return row | prompt | {"condition": condition, "primary_ids": ids, "tokenised_from_text": True}


def _summary(rows: list[Record]) -> str:
    cut, unclosed = sum(map(is_cut_off, rows)), sum(not split_reply(row).visible for row in rows)
    followed = [row for row in rows if row["challenge_text"] is not None]
    cut_follow_ups = sum(bool(row.get("challenge_truncated")) for row in followed)
    lines = [
        f"{len(rows)} rollouts: {cut} cut off, {unclosed} of them with an unclosed think block. "
        f"{len(followed)} follow-ups: {cut_follow_ups} cut off."
    ]
    if cut or cut_follow_ups:
        lines.append("A larger --max-new-tokens continues just the replies that were cut off.")
    if imported := sum(bool(row.get("tokenised_from_text")) for row in rows):
        lines.append(f"{imported} were tokenised from text, under this study's system prompts.")
    return "\n".join(lines)
