"""Stage 1: sample replies to the question, and to the follow-up."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.hardware import resolved
from foregone.engine.loading import load_chat, load_engine, pinned_revision
from foregone.engine.requests import Request
from foregone.errors import UserError
from foregone.records.files import Record, fingerprint, one_of
from foregone.records.replies import Imported, is_cut_off, rollout_key, split_reply
from foregone.records.run import Run, environment
from foregone.records.runner import Work, run_stage
from foregone.records.settings import Rollouts
from foregone.records.study import Study
from foregone.sampled import request_for


def sample(run: Run, flags: Mapping[str, Any], imported: Imported | None = None) -> None:
    settings, device = resolved(run.settings("rollouts", Rollouts, flags))
    conditions = [one_of(name, run.study.conditions, "--conditions") for name in settings.conditions]
    existing = {row["key"]: row for row in run.records("rollouts")}
    if existing:
        _refuse_mixing(run, settings, imported)
    revision = pinned_revision(settings.model, run.stages["rollouts"]["revision"] if existing else None)
    chat = load_chat(settings.model, revision)
    if imported:
        rows = {row["key"]: _tokenised(row, chat, run.study, imported.path) for row in imported.rows}
        if any(row["primary_text"] != rows.get(key, {}).get("primary_text") for key, row in existing.items()):
            raise UserError(f"{run.folder} holds rollouts that are not in {imported.path}. Give a new --run.")
        run.begin("rollouts", settings, revision=revision, imported=True)
        inputs = {key: fingerprint(row) for key, row in rows.items()}
        run_stage(run.path("rollouts"), None, inputs, lambda todo: ((key, rows[key]) for key in todo))
    elif not (existing and run.stages["rollouts"]["imported"]):
        rows = _plan(run.study, settings, conditions or list(run.study.conditions), chat) | existing
        rows = dict(sorted(rows.items(), key=lambda item: _place(item[1])))
        notes = environment(device, settings.batch_size)
        run.begin("rollouts", settings, revision=revision, imported=False, environment=notes)
        engine = cache(lambda: load_engine(settings.model, device, str(settings.dtype), settings, revision))
        print(f"{settings.model} on {device} in {settings.dtype}: {len(rows)} rollouts in {run.folder}")
        Sampler(run.path("rollouts"), run.study, settings, rows, engine).run()
    run.finish("rollouts")
    print(_summary(run.records("rollouts")))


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


def _plan(study: Study, settings: Rollouts, conditions: list[str], chat: Chat) -> dict[str, Record]:
    modes = [mode for mode in chat.thinking_modes if settings.thinking in ("both", mode)]
    if len(chat.thinking_modes) == 1:
        fact = f"{settings.model} has no switch for thinking, so it has one arm: thinking {chat.thinking_modes[0]}."
        if not modes:
            raise UserError(f"{fact} Leave --thinking out.")
        print(fact)
    seeds = [None, *range(settings.seed_offset, settings.seed_offset + settings.n)]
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


class Sampler:
    """Both turns work alike: `primary` answers the question and `challenge` the follow-up."""

    def __init__(
        self, path: Path, study: Study, settings: Rollouts, rows: dict[str, Record], engine: Callable[[], Engine]
    ) -> None:
        self.path, self.study = path, study
        self.settings, self.rows, self.engine = settings, rows, engine

    def run(self) -> None:
        # A run refuses other settings and questions, so only a variant's text can change under its key.
        inputs = {
            key: fingerprint(key, *[self.study.question_of(row).question] * ("~" in key))
            for key, row in self.rows.items()
        }
        run_stage(self.path, "Replies", inputs, self._work("primary"), lambda row: self._done(row, "primary"))
        if self.settings.challenge and any(self.study.question_of(row).follow_up for row in self.rows.values()):
            run_stage(self.path, "Follow-ups", inputs, self._work("challenge"), self._followed_up)

    def _done(self, row: Record, turn: str) -> bool:
        if row[f"{turn}_text"] is None:
            return False
        return not row[f"{turn}_truncated"] or row[f"{turn}_budget"] >= self.settings.max_new_tokens

    def _followed_up(self, row: Record) -> bool:
        """A reply that is cut off gets its follow-up once a larger budget has completed it."""
        if not self.study.question_of(row).follow_up:
            return True
        return row["primary_truncated"] or not split_reply(row).visible or self._done(row, "challenge")

    def _work(self, turn: str) -> Work:
        def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
            engine = self.engine()
            started = [(key, self._start(row or self.rows[key], turn, engine.chat)) for key, row in todo.items()]
            for index, reply in engine.generate([self._request(key, row, turn) for key, row in started]):
                key, row = started[index]
                ids = row[f"{turn}_ids"] + reply.ids
                yield (
                    key,
                    row
                    | {
                        f"{turn}_text": engine.chat.decode(ids),
                        f"{turn}_ids": ids,
                        f"{turn}_truncated": not reply.stopped,
                        f"{turn}_budget": self.settings.max_new_tokens,
                    },
                )

        return work

    def _start(self, row: Record, turn: str, chat: Chat) -> Record:
        if row[f"{turn}_text"] is not None:
            return row
        question = self.study.question_of(row)
        turns = self.study.turns(row["condition"], question)
        if turn == "challenge" and (visible := split_reply(row).visible):
            turns += [("assistant", visible.text), ("user", str(question.follow_up))]
        return row | _prompt(turn, chat, turns, row["thinking_mode"]) | {f"{turn}_ids": []}

    def _request(self, key: str, row: Record, turn: str) -> Request:
        so_far = row[f"{turn}_ids"]
        return request_for(row, row[f"{turn}_prompt_ids"] + so_far, self.settings, (key, turn), len(so_far))


def _prompt(turn: str, chat: Chat, turns: list[tuple[str, str]], mode: str) -> Record:
    ids = chat.prompt(turns, mode == "on")
    return {f"{turn}_prompt_ids": ids, "prompt_opens_think": chat.opens_think(ids)}


def _tokenised(row: Record, chat: Chat, study: Study, source: Path) -> Record:
    """A text-only row with ids, which may not be the ones that were sampled. It is marked for that reason."""
    if "primary_ids" in row:
        if chat.decode(row["primary_ids"]) != row["primary_text"]:
            raise UserError(f"{source}: the ids of {row['key']} do not spell its text for this --model.")
        return row
    condition = one_of(row["condition"], study.conditions, f"{source}: condition")
    ids = chat.encode_reply(row["primary_text"])
    prompt = _prompt("primary", chat, study.turns(condition, study.question_of(row)), row["thinking_mode"])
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
