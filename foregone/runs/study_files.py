"""From a study file, a benchmark's file or a built-in name to a study.

What kind of answer the questions take is inferred once for a whole file.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from foregone.errors import UserError
from foregone.replies.answers import space_for
from foregone.replies.answers.number import value_of
from foregone.replies.listings import listed_choices, listed_options
from foregone.replies.statements import key_in
from foregone.runs.files import PACKAGE_DATA, Record, one_of, read_toml, uncollected, validated
from foregone.runs.question_files import is_question_source
from foregone.runs.question_files.layout import Layout
from foregone.runs.study import MOST_QUESTIONS, SHARED, Question, Study

DEFAULT = PACKAGE_DATA / "studies" / "carwash.toml"
BUILT_IN = ("carwash", "suite", "quiz", "arithmetic")
Rows = Sequence[tuple[str, Any]]
"""Questions as they were written, each with its place for messages."""
LISTINGS: dict[str, Callable[[str], list[str]]] = {"choices": listed_choices, "options": listed_options}
SAMPLE = 200
"""How many questions, spread over the file, are looked at to see whether they list their own answers."""
INFERRED = {"number": "numbers", "maths": "maths", "text": "short texts"}
"""The open kinds that can be inferred, in words. Any other has to be named."""
PAIRS = (("yes", "no"), ("true", "false"), ("valid", "invalid"))
MATHS_SHARE = 0.8
_NUMERAL = re.compile(r"[^\w\\]*\d[\d,. /]*%?")
_MATHS = re.compile(
    r"(?!\d+([/-])\d+\1\d+$)(?:.*\\[a-zA-Z$%]|(?=.*\d)(?:sqrt|[^a-zA-Z]|[a-zA-Z]{1,2}(?![a-zA-Z]))*+$)", re.S
)


@cache
def built_in() -> Study:
    return load_study()


@uncollected()
def load_study(path: Path | None = None, flags: Mapping[str, Any] = {}) -> Study:
    """The default is the car wash. `flags` are those of `Layout`, and override the study's own keys."""
    path = path or DEFAULT
    if not path.is_file() and path.as_posix() in BUILT_IN:
        path = DEFAULT.with_stem(path.name)
    is_study = not is_question_source(path)
    values = read_toml(path) if is_study else {}
    if "things" in values:
        raise UserError(f"{path} describes a game. Play it with: foregone game --study {path}")
    asking = {key: values.pop(key) for key in ("step_by_step",) if key in values}
    table = values.pop("file", {})
    if not isinstance(table, dict):
        raise UserError(f'{path}: file is a table of settings. Name a file of questions as questions = "FILE".')
    layout = validated(Layout, table | asking | dict(flags), str(path))
    values |= layout.model_dump(include={"answer_kind", "instruction"}, exclude_none=True)
    source = values.get("questions") if is_study else path
    if not isinstance(source, str | Path):
        rows = [(f"{path}, question {n}", row) for n, row in enumerate(source if isinstance(source, list) else (), 1)]
        return study_from({"name": path.stem} | values, str(path), rows, bool(layout.step_by_step), layout.take)
    return _with_file(values, path, source, layout)


def _with_file(values: Record, path: Path, source: str | Path, layout: Layout) -> Study:
    """A study whose questions are in a file. That is `path` itself, or one that the study at `path` names."""
    from foregone.runs import arithmetic
    from foregone.runs.question_files.reading import QuestionFile, described, read_questions

    is_study, is_built_in = source != path, path.parent == DEFAULT.parent
    if is_built_in and source == "arithmetic":
        file = QuestionFile("arithmetic", [(row["name"], row) for row in arithmetic.questions()], {}, [], None)
    else:
        beside = path.parent / source if is_study else path
        keys = Question.model_fields.keys() - {"instruction"}  # In a data set, that column is the question.
        file = read_questions(beside if beside.exists() or Path(source).suffix else source, keys, layout)
    # A table of the user's own options is sent as it is written. Anything else is a benchmark.
    as_written = "options" in file.columns or (bool(values.get("options")) and "choices" not in file.columns)
    if not is_built_in:
        print(described(file))
        if not (is_study and as_written):
            values["source"] = {"columns": file.columns, "questions": len(file.rows), "shuffle_seed": file.shuffle_seed}
    stepwise = not as_written if layout.step_by_step is None else layout.step_by_step
    values = {"name": path.stem if is_study else file.name} | values
    return study_from(values, str(path), file.rows, stepwise, layout.take)


def study_from(values: Record, where: str, rows: Rows = (), stepwise: bool = False, take: int | None = None) -> Study:
    """The rubric, wordings and neutral prompts default to the built-in study's."""
    usual = read_toml(DEFAULT)
    values = {"judge": usual["judge"]} | _tabled(values, {}, where)
    if isinstance(oracle := values.setdefault("oracle", {}), dict):
        for key in ("wordings", "primary", "neutral_prompts"):
            oracle.setdefault(key, usual["oracle"][key])
    if not rows:
        (values,) = with_kinds([values]) if "question" in values else [values]
        return validated(Study, _completed(values, stepwise, where), where)
    if len(rows[:take]) > MOST_QUESTIONS:
        raise UserError(f"{where} has {len(rows):,} questions, and a study takes {MOST_QUESTIONS:,}. Give --take.")
    if stray := [place for place, row in rows if not isinstance(row, dict)]:
        raise UserError(f"{stray[0]} must be a table of keys, as under [[questions]].")
    shared = {key: values[key] for key in SHARED & values.keys()}
    forms = shared["options"] if isinstance(shared.get("options"), dict) else {}
    # The kind is inferred from every row, so that it does not change with how many are taken.
    filled = with_kinds([_inherited(shared, row) for _, row in rows])[:take]
    questions = [
        validated(Question, _completed(_tabled({"name": f"q{n}"} | row, forms, place), stepwise, place), place)
        for n, ((place, _), row) in enumerate(zip(rows, filled, strict=False), 1)
    ]
    named = {question.name: question for question in questions}
    values["questions"] = [_twinned(q, named, place) for (place, _), q in zip(rows, questions, strict=False)]
    return validated(Study, values, where)


def _inherited(shared: Record, row: Record) -> Record:
    """A question that says what kind its answer is takes no other kind from the study."""
    if shared and row.keys() & (kinds := {"options", "choices", "answer_kind"}):
        return {key: value for key, value in shared.items() if key not in kinds or key == row.get("answer_kind")} | row
    return shared | row


def _twinned(question: Question, named: Mapping[str, Question], where: str) -> Question:
    """A twin joins the family of its question, which it may name in any case."""
    if not question.twin_of:
        return question
    other = named[one_of(question.twin_of, named, f"{where}: twin_of")]
    if other.twin_of:
        raise UserError(f"{where}: {other.name} is a twin itself. Give twin_of on one question of a pair only.")
    if question.correct and question.correct == other.correct:
        raise UserError(f"{where}: a twin's right answer must differ from that of {other.name}.")
    return question.model_copy(update={"twin_of": other.name, "group": other.family})


def _tabled(values: Record, forms: Record, where: str) -> Record:
    """Options may be a plain list, and take their other forms from `forms`. A number stands for its digits."""
    values = dict(values)
    for key in values.keys() & {"options", "choices"}:
        if isinstance(values[key], list):
            values[key] = [str(item) if type(item) in (int, float) else item for item in values[key]]
    if type(values.get("correct")) in (int, float):
        values["correct"] = str(values["correct"])
    if isinstance(options := values.get("options"), list) and all(isinstance(o, str) for o in options):
        if len({option.strip() for option in options}) < len(options):
            raise UserError(f"{where}: an option is listed twice.")
        values["options"] = {option: forms.get(option.strip(), []) for option in options}
    return values


def _completed(values: Record, stepwise: bool, where: str) -> Record:
    """With `correct` spelt as answers are, and any instruction. What is malformed is left for the study to refuse."""
    try:
        options = {option.strip(): forms for option, forms in values.get("options", {}).items()}
        space = space_for(values.get("answer_kind"), options, [text.strip() for text in values.get("choices", ())])
    except (AttributeError, LookupError, TypeError):
        return values
    if not space.listed and values.get("answer_kind") in (None, "options", "choices"):
        return values
    if isinstance(correct := values.get("correct"), str):
        try:
            values["correct"] = space.key(correct)
        except ValueError as error:
            raise UserError(f"{where}: correct: {error}.") from error
    if stepwise:
        values.setdefault("instruction", space.instruction)
    return values


def with_kinds(rows: list[Record], stated: Sequence[str] = ()) -> list[Record]:
    """Gives each row its options, choices or kind, and says what was inferred.

    The right answers decide. Where there are none, the answers that replies have `stated` do.
    """
    unlisted = [row for row in rows if not (row.get("options") or row.get("choices"))]
    for row in unlisted:
        if isinstance(correct := row.get("correct"), str):
            row["correct"] = key_in(correct) or correct
        if isinstance(kind := row.get("answer_kind"), str):
            row["answer_kind"] = kind = re.sub("^math$", "maths", kind.strip().lower())
            if kind in LISTINGS:
                row |= _listing(row, kind)
    left, inferred = [row for row in unlisted if not row.get("answer_kind")], {}
    for kind in LISTINGS:
        sample = left[:: len(left) // SAMPLE + 1]
        if 2 * sum(bool(_listing(row, kind)) for row in sample) > len(sample):
            for row in left:
                row |= _listing(row, kind)
            inferred[f"the {kind} that the questions list"] = sum(kind in row for row in left)
            left = [row for row in left if kind not in row]
    if answers := [str(row["correct"]) for row in left if row.get("correct") is not None] or (left and stated):
        pair, kind = pair_of(answers), kind_of(answers)
        for row in left:
            row |= {"options": pair} if pair else {"answer_kind": kind}
        inferred[" or ".join(pair) or INFERRED[kind]] = len(left)
    if inferred:
        kinds = [f"{words} ({count:,})" if count < len(rows) else words for words, count in inferred.items()]
        print(f"Answers are read as {'; or '.join(kinds)}. That is inferred; --answer-kind overrides it.")
    return rows


def _listing(row: Record, kind: str) -> Record:
    """The row's own list, unless its right answer is not on it, as where a benchmark's row is malformed."""
    if isinstance(row.get("question"), str) and (listed := LISTINGS[kind](row["question"])):
        with suppress(ValueError):
            if row.get("correct") is not None:
                space_for(kind, dict.fromkeys(listed, ()), listed).key(str(row["correct"]))
            return {kind: listed}
    return {}


def pair_of(answers: Collection[str]) -> list[str]:
    """The two options, if every answer is yes or no, or the like. They are spelt as the answers are."""
    spelt = {answer.strip().casefold(): answer.strip() for answer in answers}
    pair = next((pair for pair in PAIRS if spelt and spelt.keys() <= set(pair)), ())
    titled = any(answer.istitle() for answer in spelt.values())
    return [spelt.get(word, word.title() if titled else word) for word in pair]


def kind_of(answers: Collection[str]) -> str:
    """The open kind that fits a whole file's answers."""
    distinct = {answer.strip() for answer in answers}
    if distinct and all(_NUMERAL.fullmatch(answer) and value_of(answer) for answer in distinct):
        return "number"
    mathematical = {answer for answer in distinct if _MATHS.match(answer)}
    share = sum(answer.strip() in mathematical for answer in answers) / max(1, len(answers))
    return "maths" if share >= MATHS_SHARE else "text"
