"""Generated word sums whose depth, the number of operations, sets how much reasoning they need."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

DEPTHS = (1, 2, 3, 4, 6, 8)
MAX_DEPTH, MAX_EACH = 20, 5000  # Well short of where fresh values, or fresh questions, run out.
VALUES = range(4, 151)  # From 4, so that "doubles" and "a third" never spell out the answer.

PEOPLE = (("Anna", "she"), ("Ben", "he"), ("Maya", "she"), ("Omar", "he"), ("Rosa", "she"), ("Tom", "he"))
# What is counted, where it is (nowhere, if a person owns it), how some are gained and how some are lost.
SETTINGS = (
    ("marbles", "", "wins", "loses"),
    ("stickers", "", "buys", "gives away"),
    ("shells", "", "finds", "throws away"),
    ("apples", "", "picks", "sells"),
    ("muffins", "", "bakes", "sells"),
    ("coins", "", "earns", "spends"),
    ("stamps", "", "collects", "gives away"),
    ("ducks", "on the pond", "arrive", "fly away"),
    ("passengers", "on the train", "get on", "get off"),
    ("cars", "in the car park", "pull in", "pull out"),
    ("sheep", "in the field", "come in", "are taken out"),
    ("children", "in the playground", "arrive", "go home"),
)


def questions(depths: Sequence[int] = DEPTHS, each: int = 50, seed: int = 0) -> list[dict[str, str]]:
    """Make `each` questions at every depth, interleaved. A question depends only on its seed, depth and number."""
    if len(set(depths)) < len(depths) or not all(1 <= depth <= MAX_DEPTH for depth in depths):
        raise ValueError(f"depths must be different numbers from 1 to {MAX_DEPTH}, not {list(depths)}")
    if not 0 <= each <= MAX_EACH:
        raise ValueError(f"each must be from 0 to {MAX_EACH}, not {each}")
    streams = [_rows(depth, seed) for depth in depths]
    return [next(stream) for _ in range(each) for stream in streams]


def _rows(depth: int, seed: int) -> Iterator[dict[str, str]]:
    rng = Random(f"{seed} {depth}")
    seen: set[str] = set()
    while True:
        question, answer = _draw(rng, depth)
        if answer not in question and question not in seen:
            seen.add(question)
            name = f"d{depth}-{len(seen):02}"
            yield {"name": name, "question": question, "correct": answer, "kind": f"depth {depth}"}


def _draw(rng: Random, depth: int) -> tuple[str, str]:
    things, place, gain, lose = _pick(rng, SETTINGS)
    name, who = _pick(rng, PEOPLE)
    values = [_pick(rng, range(4, 25))]
    if place:
        opening, ask = f"There are {values[0]} {things} {place}.", f"How many {things} are {place} now?"
        add, take, times = f"{{}} more {things} {gain}", f"{{}} {things} {lose}", f"the number of {things} {place} {{}}"
        half, third = f"half of the {things} {lose}", f"a third of the {things} stay and the rest {lose}"
    else:
        opening, ask = f"{name} has {values[0]} {things}.", f"How many {things} does {name} have now?"
        add, take = f"{who} {gain} {{}} more {things}", f"{who} {lose} {{}} {things}"
        times, half = f"{who} {{}} the number of {things} {who} has", f"{who} {lose} half of the {things} {who} has"
        third = f"{who} keeps a third of the {things} {who} has and {lose} the rest"
    sentences, previous = [opening], ""
    while len(values) <= depth:
        value, amount = values[-1], _pick(rng, range(2, 13))
        steps = [("+", value + amount, add.format(amount)), ("-", value - amount, take.format(amount))] * 2
        steps += [("*", value * 2, times.format("doubles")), ("*", value * 3, times.format("triples"))]
        steps += [("/", value // by, words) for by, words in ((2, half), (3, third)) if value % by == 0] * 2
        operation, result, words = _pick(rng, steps)
        # A value that came round again would let the steps in between be skipped.
        if operation != previous and result in VALUES and result not in values:
            sentences.append(f"Then {words}.")
            values.append(result)
            previous = operation
        elif rng.random() < 0.01:  # A sum can be left with no step to take, so now and then begin again.
            sentences, previous, values = [opening], "", values[:1]
    return " ".join([*sentences, ask]), str(values[-1])


def _pick(rng: Random, items: Sequence[T]) -> T:
    """Choose by `random()`, the one method whose sequence Python keeps the same from version to version."""
    return items[int(rng.random() * len(items))]
