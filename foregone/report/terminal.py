"""A summary as text for a terminal."""

from foregone.summary import Summary
from foregone.wording import about, page


def in_words(summary: Summary, brief: bool = False) -> str:
    tables = () if brief else (block for blocks in summary.sections.values() for block in blocks)
    headline = [about(topic, text) for topic, text in summary.headline.items()]
    remarks = ["Findings (95% intervals in brackets)", *summary.remarks]
    return page([*tables, *remarks, *["\nIn short"] * bool(headline), *headline])
