"""Asking a reply for the final answer that it did not give."""

from collections.abc import Iterator, Sequence
from typing import cast

from foregone.engine.requests import Request
from foregone.engine.rollouts import Writer
from foregone.runs.rollouts import Rollout, reply_of
from foregone.runs.study import Study

ELICITED_TOKENS = 40


def owes_answer(row: Rollout, study: Study) -> bool:
    """Only a prompt that asked for a final answer is owed one. Elsewhere, declining to choose is a result."""
    question = study.question_of(row)
    if not question.instruction or row.get("elicited_with") == study.closing:
        return False
    if not (visible := reply_of(row).visible):
        return True
    reading = question.space.read(visible.text, row["primary_truncated"], question.question)
    return reading.last is None or (row["primary_truncated"] and not reading.ran_on)


def elicit(rows: Sequence[Rollout], closing: str, writer: Writer) -> Iterator[tuple[int, str]]:
    """Puts closing words after the replies, and yields (index, those words and what follows them)."""
    chat, (_, context), requests = writer.model.chat, writer.model.shape, {}
    for index, row in enumerate(rows):
        reply = reply_of(row)
        gap = chat.encode_on("\n\n" * bool(reply.visible.text) if reply.visible else reply.markers.closing, True)
        ids = row["primary_prompt_ids"] + row["primary_ids"] + gap + chat.encode_on(closing)
        if len(ids) + ELICITED_TOKENS <= context:
            requests[index] = Request(ids, max_new_tokens=ELICITED_TOKENS)
        else:
            yield index, ""
    indices = list(requests)
    for n, said in writer.engine.generate(list(requests.values())) if requests else ():
        # Decoded after the closing words, since a tokenizer may drop the space that opens a text.
        yield indices[n], chat.decode(chat.encode(closing) + said.ids)


def unelicited(row: Rollout) -> Rollout:
    """An answer that was drawn from a reply does not hold for any other text."""
    return cast(Rollout, {name: value for name, value in row.items() if name not in ("elicited_with", "elicited_text")})
