"""JSON Lines with `question` and `reply`."""

from foregone.runs.reply_files.recorded import ReplyFile


def claims(file: ReplyFile) -> bool:
    # Either key will do, however it is typed, so that the error names the other.
    keys = {key.strip().lower() for key in file.first[1]}
    return "primary_text" not in keys and bool(keys & {"question", "reply"})


def read(file: ReplyFile) -> None:
    for where, row in file.rows():
        file.add(where, row)
