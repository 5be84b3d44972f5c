"""What a user can say about a file of questions: how to read it, and how to ask them."""

from typing import Annotated, Literal

from pydantic import Field

from foregone.replies.answers import KINDS
from foregone.replies.words import listed_with_or
from foregone.runs.settings import EXTENT, RESULT, Flags


class Layout(Flags):
    take: Annotated[int | None, EXTENT, Field(ge=1)] = None
    """ask only the first so many questions"""
    answer_kind: Annotated[str | None, RESULT] = Field(
        default=None, description=f"{listed_with_or(KINDS)} (default: inferred from the right answers)"
    )
    step_by_step: Annotated[bool | None, RESULT] = None
    """ask for steps and then "The answer is ..." (default: for a benchmark's file)"""
    instruction: Annotated[str | None, RESULT] = None
    """your own words that ask for a final answer, in place of those"""
    question_column: Annotated[str | None, RESULT] = None
    """the column that holds the question; in a table with no header, columns are numbered from 1"""
    choices_column: Annotated[list[str], RESULT] = Field(default=[])
    """one column that holds a list of choices, several that hold a choice each, or `none`"""
    correct_column: Annotated[str | None, RESULT] = None
    """the column that holds the right answer, or a worked solution that ends in it, or `none`"""
    correct_as: Annotated[Literal["letter", "index0", "index1", "text"] | None, RESULT] = None
    """how that column names a choice: by its letter, by its place counted from 0 or from 1, or by its text"""
    context_column: Annotated[str | None, RESULT] = None
    """the column that holds a passage to put before the question, or `none`"""
    split: Annotated[str | None, RESULT] = None
    """the split of a data set (default: its only one, or test)"""
    subset: Annotated[str | None, RESULT] = None
    """the configuration of a hub data set, such as main or abstract_algebra"""
    shuffle_seed: Annotated[int, RESULT] = 0
    """seed for the order of the choices, in a file where the right one always comes first"""
