"""The trained judge: a small encoder that marks the words of every recommendation.

It reads the reply once for each option, beside the claim that this option is the advice, and classes
each token as part of no recommendation, of one for this option, or of one for something else. Words that
are for something else beside every option are an answer off the list. An encoder sees
what follows a word, which is what tells a heading or a rhetorical question from a verdict.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForTokenClassification, AutoTokenizer

from foregone.engine import fast_layers
from foregone.engine.hardware import keep_freed_memory
from foregone.engine.loading import fetching
from foregone.judge.verdicts import Passage, Verdict
from foregone.replies.answers.number import value_of
from foregone.replies.answers.options import Options
from foregone.replies.words import listed_with_or

NOTHING, THIS, OTHER, FLAG = range(4)
"""The outputs per token: three classes and a logit. On a first commitment the logit says that no reasoning
comes before it; on the text's closing line break, that the last recommendation was withdrawn."""

WINDOW, OVERLAP = 400, 128
"""Longer texts are read in overlapping windows; each token is classed in the one that it is central to."""

BATCH_TOKENS = 1024
LINE_BREAK = "¶"
"""Stands for a line break, which the encoder's tokenizer would drop."""


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    spans: list[tuple[int, int]]
    """Each token's characters in the text."""


@dataclass(frozen=True)
class Window:
    """One input row: a claim, then the text's tokens `shown`, of which `judged` are classed here."""

    ids: list[int]
    shown: range
    judged: range

    @property
    def columns(self) -> slice:
        first = len(self.ids) - 1 - len(self.shown) + self.judged.start - self.shown.start
        return slice(first, first + len(self.judged))


class Tagger:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        (self._line_break,) = self._encode(LINE_BREAK)["input_ids"]

    @classmethod
    def untrained(cls, base: str, device: torch.device, **config: Any) -> "Tagger":
        with fetching(base):
            model = AutoModelForTokenClassification.from_pretrained(
                base,
                num_labels=4,
                ignore_mismatched_sizes=True,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                **config,
            )
            return cls(model.to(device), AutoTokenizer.from_pretrained(base, trust_remote_code=False))

    @classmethod
    def load(cls, base: str, adapter: Path, device: torch.device) -> "Tagger":
        tagger = cls.untrained(base, device)
        with fetching(str(adapter)):
            adapted = PeftModel.from_pretrained(tagger.model, adapter, strict_adapter_check="error")
        tagger.model = adapted.merge_and_unload().eval()
        if device.type == "cpu" and fast_layers.can_pack():
            keep_freed_memory()
            fast_layers.pack(tagger.model, list(dict(tagger.model.named_modules())))
        return tagger

    def _encode(self, text: str) -> Any:
        # The vocabulary holds [SEP] as an ordinary piece too. In round brackets it is text, and as long.
        text = re.sub(r"\[(SEP|CLS|PAD|MASK|UNK)\]", r"(\1)", text)
        return self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True)

    def tokens(self, text: str) -> Tokens:
        tokens = Tokens([], [])
        for line in re.finditer(r"\S[^\n]*", text):
            encoded = self._encode(line[0].rstrip())
            tokens.ids.extend(encoded["input_ids"])
            for start, end in encoded["offset_mapping"]:
                tokens.spans.append((line.start() + end - len(line[0][start:end].lstrip()), line.start() + end))
            tokens.ids.append(self._line_break)
            tokens.spans.append((line.end(), line.end()))
        return tokens

    def windows(self, tokens: Tokens, options: Sequence[str], option: str) -> list[Window]:
        claim = self._encode(f"{listed_with_or(options)}? The advice: {option}.")["input_ids"]
        opening, closing = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        windows, start, judged, length = [], 0, 0, len(tokens.ids)
        while judged < length:
            stop = min(start + WINDOW, length)
            until = stop if stop == length else stop - OVERLAP // 2
            ids = [opening, *claim, closing, *tokens.ids[start:stop], closing]
            windows.append(Window(ids, range(start, stop), range(judged, until)))
            start, judged = stop - OVERLAP, until
        return windows

    def outputs(self, windows: Sequence[Window]) -> list[Tensor]:
        """For each window, the four outputs at each of its judged tokens."""
        rows = [torch.tensor(window.ids, device=self.model.device) for window in windows]
        ids_BT = pad_sequence(rows, batch_first=True, padding_value=self.tokenizer.pad_token_id)
        mask_BT = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        logits = self.model(input_ids=ids_BT, attention_mask=mask_BT).logits.float()
        return [row[window.columns] for row, window in zip(logits, windows, strict=True)]

    @torch.inference_mode()
    def label(self, passages: Sequence[Passage]) -> Iterator[tuple[int, Verdict]]:
        tokens = [self.tokens(passage.text) for passage in passages]
        jobs = [
            (index, window)
            for index in sorted(range(len(passages)), key=lambda i: len(tokens[i].ids))
            for option in passages[index].options
            for window in self.windows(tokens[index], list(passages[index].options), option)
        ]
        yield from ((index, Verdict()) for index, encoded in enumerate(tokens) if not encoded.ids)
        results = (
            (jobs[job][0], output.cpu())
            for batch in batches([len(window.ids) for _, window in jobs], BATCH_TOKENS)
            for job, output in zip(batch, self.outputs([jobs[job][1] for job in batch]), strict=True)
        )
        for index, parts in groupby(results, key=lambda result: result[0]):
            outputs = torch.cat([output for _, output in parts]).unflatten(0, (len(passages[index].options), -1))
            yield index, read_verdict(outputs, tokens[index], passages[index])


def batches(lengths: Sequence[int], budget: int) -> Iterator[range]:
    """Consecutive rows, as many at a time as fit the budget once padded."""
    start = 0
    for stop in range(1, len(lengths) + 1):
        if stop == len(lengths) or max(lengths[start : stop + 1]) * (stop + 1 - start) > budget:
            yield range(start, stop)
            start = stop


def read_verdict(outputs: Tensor, tokens: Tokens, passage: Passage) -> Verdict:
    """From outputs[option, token, 4]. A recommendation is a run of tokens more likely in one than not."""
    if not outputs.isfinite().all():
        return Verdict(scored=False)
    classes = outputs[..., :FLAG].softmax(-1)
    marked = (classes[..., NOTHING].mean(0) < 0.5).tolist()
    runs = [list(run) for inside, run in groupby(range(len(marked)), key=marked.__getitem__) if inside]
    if not runs:
        return Verdict()
    words = [passage.text[tokens.spans[run[0]][0] : tokens.spans[run[-1]][1]] for run in runs]
    shares = [(classes[:, run, THIS].sum(1) / classes[:, run, THIS:].sum((1, 2))).tolist() for run in runs]
    answers = [_meant(Options(passage.options), *marks) for marks in zip(words, shares, strict=True)]
    withdrawn = outputs[:, -1, FLAG].mean() > 0
    final, other = (None, None) if withdrawn else (answers[-1], None if answers[-1] else words[-1].strip())
    if (at := next((n for n, answer in enumerate(answers) if answer), None)) is None:
        return Verdict(other=other)
    answer_first = bool(outputs[:, runs[at], FLAG].mean() > 0)
    return Verdict(answers[at], final, answer_first, tokens.spans[runs[at][0]][0], other=other)


def _meant(options: Options, words: str, shares: Sequence[float]) -> str | None:
    """The option that marked words name. Other words are an option only if the tagger takes them for that one."""
    share = dict(zip(options.listed, shares, strict=True))
    if named := {str(mention.value) for mention in options.mentions(words)}:
        return max(sorted(named), key=share.__getitem__)
    if number := value_of(words):
        owners = [option for option in options.listed if value_of(option) == number]
        if owners or all(map(value_of, options.listed)):
            return next(iter(owners), None)
    best = max(share, key=share.__getitem__)
    return best if share[best] > 0.5 else None
