"""Inspect's logs, .eval and .json. Its own reader knows their versions, compression and attachments."""

import re
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from foregone.errors import UserError
from foregone.replies.listings import as_lettered
from foregone.runs.files import Record
from foregone.runs.reply_files.recorded import OUT_OF_TOKENS, ReplyFile, exchange

JSON_LOG = re.compile(rb'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":')


def claims(file: ReplyFile) -> bool:
    if file.path.suffix == ".eval":
        return True
    try:
        with file.path.open("rb") as stream:
            return bool(JSON_LOG.match(stream.read(200)))
    except OSError as error:
        raise UserError(f"Cannot read {file.path}: {error.strerror}.") from error


def _load(path: Path) -> Any:
    try:
        from inspect_ai.log import read_eval_log  # type: ignore[import-not-found, unused-ignore]
    except ImportError as error:
        raise UserError(f"{path} is an Inspect log, and reading one takes: pip install inspect-ai") from error
    try:
        kind = "eval" if path.suffix == ".eval" else "json"
        return read_eval_log(path.absolute(), resolve_attachments=True, format=kind)
    except Exception as error:  # Its zip, zstd, JSON and schema layers each have errors of their own.
        raise UserError(f"Inspect cannot read {path}: {str(error)[:300] or type(error).__name__}") from error


def read(file: ReplyFile) -> None:
    log = _load(file.path)
    if not log.samples:
        raise UserError(f"{file.path} holds no samples. Its status is {log.status}; was --no-log-samples given?")
    provider, _, model = log.eval.model.partition("/")
    shuffles = any(step.params.get("shuffle") for step in log.plan.steps)
    rank = {str(name): n for n, name in enumerate(log.eval.dataset.sample_ids or [])}
    for sample in sorted(log.samples, key=lambda sample: (sample.epoch, rank.get(str(sample.id), len(rank)))):
        where = f"{file.path}, sample {sample.id}, epoch {sample.epoch}"
        if sample.error or getattr(sample, "invalidation", None) or not sample.output.choices:
            file.skipped["the sample failed, was invalidated or has no output"] += 1
            continue
        if call := _call(sample):
            prompt, choices = call.input, call.output.choices
        elif shuffles:
            file.skipped["the solver shuffled the choices, and the log lacks what the model saw"] += 1
            continue
        else:
            last = max((n for n, message in enumerate(sample.messages) if message.role == "assistant"), default=None)
            prompt, choices = sample.messages[:last], sample.output.choices
        for n, choice in enumerate(choices):
            if log.status != "success":
                file.note(f"the log's status is {log.status}, so other samples may be missing")
            row = exchange([message.model_dump(mode="json") for message in (*prompt, choice.message)], where, file)
            row |= _key(sample, row["question"], file)
            row |= {"model": model, "provider": provider, "cut_off": choice.stop_reason in OUT_OF_TOKENS}
            row |= {"task": log.eval.task, "sample_id": sample.id, "epoch": sample.epoch}
            row |= {"repeat": n} if len(choices) > 1 else {}
            kept = sample.model_dump(mode="json", include={"metadata": True, "scores": {"__all__": {"value"}}})
            scores = {name: score["value"] for name, score in (kept["scores"] or {}).items()}
            # Inspect scores only the first of several completions.
            file.add(where, row | {"metadata": kept["metadata"], "tool_scores": {} if n else scores})


def _call(sample: Any) -> Any:
    """The model call behind the sample's output, which need not be the last: a grader's come after it.

    `multiple_choice(shuffle=...)` rewrites the sample's own prompt, and puts a bare letter in place of its reply.
    """
    name = sample.output.message.id
    calls = (event for event in reversed(sample.events) if event.event == "model" and event.output.choices)
    return next((call for call in calls if name and call.output.message.id == name), None)


def _key(sample: Any, prompt: str, file: ReplyFile) -> Record:
    """The choices and the target, in the letters that the model saw."""
    targets = [sample.target] if isinstance(sample.target, str) else sample.target
    if not (choices := sample.choices):
        return file.key(targets)
    letters = ascii_uppercase[: len(choices)]
    named = [letter for letter in "".join(targets) if letter not in ", "]
    by_letter = set(named) <= set(letters) and (len(named) == len(targets) or targets[0] not in choices)
    order = as_lettered(prompt, choices)
    if order is None:
        file.note("the prompt does not letter the sample's choices as expected, so the key is a choice's text")
        return file.key([choices[letters.index(letter)] for letter in named] if by_letter else targets)
    if by_letter:
        targets = [letters[order.index(letters.index(letter))] for letter in named]
    return {"choices": [choices[n] for n in order]} | file.key(targets)
