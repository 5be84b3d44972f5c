"""Files of recorded replies. A format is one module, with `claims` and `read`, and one line in FORMATS."""

from importlib import import_module
from pathlib import Path

from foregone.errors import UserError
from foregone.runs.reply_files.recorded import ReplyFile

# The first to claim a file reads it. Those that are not JSON Lines come before any that looks at a row.
FORMATS = {
    "an Inspect log": "inspect_logs",
    "lm-evaluation-harness samples": "harness",
    "OpenAI-style chats": "chats",
    "JSON Lines with question and reply": "plain",
}


def read_replies(path: Path) -> ReplyFile | None:
    """The replies in a file of any known format, or None if it holds a run's own rollouts."""
    file, known = ReplyFile(path), f"A file of replies is one of: {'; '.join(FORMATS)}."
    modules = {name: import_module(f"{__name__}.{module}") for name, module in FORMATS.items()}
    try:
        file.format = next((name for name, module in modules.items() if module.claims(file)), "")
    except UserError as error:
        raise UserError(f"{error} {known}") from error
    if not file.format:
        where, row = file.first
        if "primary_text" in row:
            return None
        raise UserError(f"{where} holds no reply that can be found: its keys are {list(row)[:20]}. {known}")
    modules[file.format].read(file)
    if not file.replies:
        raise UserError(" ".join([f"{path} holds no replies.", *file.notes]))
    return file
