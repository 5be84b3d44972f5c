"""The samples_TASK_DATE.jsonl that lm-evaluation-harness writes with --log_samples."""

import ast
import json
import re
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from pydantic import BaseModel, Field

from foregone.errors import UserError
from foregone.replies.listings import as_lettered
from foregone.runs.files import Record, read_json, validated
from foregone.runs.reply_files.recorded import Answer, ReplyFile, exchange

ROLE = "(system|developer|user|assistant|model)"
BAR = "\N{FULLWIDTH VERTICAL LINE}"
OPENERS = (
    rf"<\|im_start\|>{ROLE}(?:\n|<\|im_sep\|>)",  # ChatML, Phi-4
    rf"<\|start_header_id\|>{ROLE}<\|end_header_id\|>",  # Llama 3
    rf"(?:<start_of_turn>|<\|turn>){ROLE}\n",  # Gemma
    rf"<\|start\|>{ROLE}(?:(?:<\|channel\|>final)?<\|message\|>|\Z)",  # Harmony
    rf"<{BAR}(User|Assistant){BAR}>",  # DeepSeek
    rf"<\|{ROLE}\|>",  # Phi-3, OLMo, Zephyr
    r"\[(SYSTEM_PROMPT|INST|/INST)\]",  # Mistral
)
ROLES = {"model": "assistant", "system_prompt": "system", "inst": "user", "/inst": "assistant"}
TOKEN = rf"<[|{BAR}][\w\u2581]{{1,30}}[|{BAR}]>|</?s>|<bos>|<end_of_turn>|<turn\|>|\[/SYSTEM_PROMPT\]"
EDGES = re.compile(rf"\A(?:{TOKEN})|(?:{TOKEN})\Z")


class Request(BaseModel):
    arg_0: Any
    """The prompt."""
    arg_1: Any = None
    """Settings for generating, or the continuation to score."""


class Sample(BaseModel):
    doc_id: int
    doc: Record
    target: Answer
    arguments: dict[str, Request] = Field(min_length=1)
    resps: list[list[Any]] = Field(min_length=1)
    """By request, and then by repeat."""
    filter: str = "none"
    metrics: list[str] = []


class Results(BaseModel):
    model_name: str | None = None
    chat_template: str | None = None
    config: Record = {}
    configs: dict[str, Record] = {}


def claims(file: ReplyFile) -> bool:
    return file.first[1].keys() >= {"doc_id", "resps"}


def _run(path: Path) -> tuple[str | None, Results]:
    """The task's name, and the results that bear the same date. Others in the folder may be another model's."""
    if not (named := re.fullmatch(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)", path.stem)):
        return None, Results()
    beside = next(path.parent.glob(f"*_{named[2]}.json"), None)
    return named[1], validated(Results, read_json(beside), str(beside)) if beside else Results()


def read(file: ReplyFile) -> None:
    task, results = _run(file.path)
    config = results.configs.get(task or "")
    samples: dict[str, tuple[str, Sample, Record]] = {}
    for where, row in file.rows():
        sample = validated(Sample, row, where)
        # A document has a row for each filter, with the same replies and other scores.
        *_, scores = samples.setdefault(repr((sample.doc_id, sample.arguments, sample.resps)), (where, sample, {}))
        scores.update({f"{metric},{sample.filter}": row.get(metric) for metric in sample.metrics})
    for where, sample, scores in samples.values():
        requests = list(sample.arguments.values())
        if not isinstance(requests[0].arg_1, dict):
            raise UserError(
                f"{where} holds log-likelihoods, and no reply. Run a task whose output_type is generate_until, "
                "such as gsm8k or mmlu_flan_cot_zeroshot."
            )
        for request, replies in zip(requests, sample.resps, strict=False):
            for n, reply in enumerate(replies):
                if "think_end_token" in str(results.config.get("model_args")):
                    file.note("think_end_token was set, so the harness removed any thought before it logged")
                row = _exchange(request.arg_0, reply, results, where, file)
                row |= _key(sample, row["question"], config, file)
                row |= {"model": results.model_name, "task": task, "sample_id": sample.doc_id, "repeat": n}
                file.add(where, row | {"doc": sample.doc, "tool_scores": scores})


def _exchange(prompt: Any, reply: Any, results: Results, where: str, file: ReplyFile) -> Record:
    kept = {}
    if isinstance(prompt, str):
        if messages := untemplated(prompt):
            kept, prompt = {"templated_prompt": prompt}, messages
        else:
            if results.chat_template:
                file.note("the chat template is not a known one, so its markers remain in the question")
            prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list):
        raise UserError(f"{where}: the prompt, arg_0, is neither text nor a chat.")
    if len(prompt) == 1 and isinstance(prompt[0], str):  # For a chat API: the messages as JSON, alone in a list.
        with suppress(ValueError, RecursionError):
            prompt = list(parsed) if isinstance(parsed := json.loads(prompt[0]), list) else prompt
    return exchange([*prompt, {"role": "assistant", "content": reply}], where, file) | kept


def untemplated(prompt: str) -> list[Record] | None:
    """The messages in a rendered prompt, if a known template's markers make a chat that the assistant is to go on."""
    for opener in OPENERS:
        before, *rest = re.split(opener, prompt)
        roles = [ROLES.get(role.lower(), role.lower()) for role in rest[::2]]
        if "user" in roles and roles[-1] == "assistant":
            # DeepSeek's system prompt has no marker.
            turns = zip(["system", *roles], [before, *rest[1::2]], strict=True)
            messages = [{"role": role, "content": EDGES.sub("", text.strip()).strip()} for role, text in turns]
            return messages if messages[0]["content"] else messages[1:]
    return None


def _texts(value: Any) -> list[str]:
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else []


def _key(sample: Sample, prompt: str, config: Record | None, file: ReplyFile) -> Record:
    """The choices, if the prompt letters them, and the target, which the harness logs through str()."""
    listed = _texts(sample.doc.get("choices")) or _texts(sample.doc.get("options"))
    order = as_lettered(prompt, listed) if len(listed) > 1 else None
    choices = [listed[n] for n in order] if order else None
    targets = [sample.target]
    if sample.target.startswith(("['", '["')):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            targets = _texts(ast.literal_eval(sample.target)) or targets
    # With doc_to_choice, a number is an index into that list. Without the results file, there is no telling.
    source = config.get("doc_to_choice") if config else None
    if re.fullmatch(r"[0-9]{1,3}", sample.target) and (source or (config is None and choices)):
        indexed = _texts(sample.doc.get(source.strip("{} ")) if isinstance(source, str) else source)
        if int(sample.target) >= len(indexed):
            file.note("the target may be an index into a list that is not known, so it is only kept, as targets")
            return {"choices": choices, "targets": targets}
        text = indexed[int(sample.target)]
        targets = [ascii_uppercase[choices.index(text)] if choices and indexed == listed else text.strip()]
    return {"choices": choices} | file.key(targets)
