"""The revision of a folder that holds a model, an adapter or a dictionary: a hash of every byte that shapes it."""

import hashlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from foregone.errors import UserError
from foregone.runs.files import cache_folder, digest, fingerprint, read_json, write

FILES_PREFIX = "files-"
"""What a folder's revision starts with. A hub's commit does not, nor does a sampled revision."""
SHAPING = (
    *("*.safetensors", "*.json", "*.jinja", "additional_chat_templates/*.jinja"),
    *("*.model", "*.model.v*", "*.tiktoken", "*.spm", "*.codes", "*merges.txt", "*vocab.txt"),
)
TICK_NS = 3 * 10**9
"""Longer than the tick of any file system's clock. A second edit within one tick leaves a file's times as they were."""
_NOTICE_BYTES, _SAMPLE_BYTES = 2**31, 2**16


def folder_revision(folder: Path) -> str:
    names = {path.relative_to(folder).as_posix() for kind in SHAPING for path in folder.glob(kind)}
    for index in folder.glob("*.safetensors.index.json"):  # Its shards may lie in other folders.
        names.update(read_json(index).get("weight_map", {}).values())
    paths = {name: (folder / name).resolve() for name in sorted(names) if (folder / name).is_file()}
    known = {name: _remembered(path) for name, path in paths.items()}
    unread = {name: path for name, path in paths.items() if not known[name]}
    if (size := sum(path.stat().st_size for path in unread.values())) > _NOTICE_BYTES:
        print(f"Hashing {size / 2**30:.0f} GiB in {folder}, so that an edit to it is noticed.", file=sys.stderr)
    with ThreadPoolExecutor(4) as pool:
        return FILES_PREFIX + fingerprint(known | dict(zip(unread, pool.map(_hashed, unread.values()), strict=True)))


def sampled_revision(folder: Path) -> str:
    """What release 0.1.0 recorded. It misses most edits, and serves only to take over that release's runs."""
    parts = []
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".jinja", ".safetensors"):
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(_SAMPLE_BYTES, size // 256)):
                    file.seek(offset)
                    parts.append((path.name, size, digest(file.read(_SAMPLE_BYTES))))
    return fingerprint(parts)


def _note(path: Path) -> Path:
    """Where the hash of the file as it stands is kept. Its time of writing can be put back, but not its ctime."""
    stat = path.stat()
    stamp = fingerprint(str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return cache_folder() / "hashes" / f"{stamp}.json"


def _remembered(path: Path) -> str | None:
    with suppress(UserError):
        return read_json(_note(path)).get("sha256")
    return None


def _hashed(path: Path) -> str:
    note, stat, now = _note(path), path.stat(), time.time_ns()
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if _note(path) != note:
        raise UserError(f"{path} is being written. Give the command again when that is done.")
    if min(abs(now - stat.st_mtime_ns), abs(now - stat.st_ctime_ns)) > TICK_NS:
        with suppress(OSError):  # A cache that cannot be written only costs time.
            write(note, f'{{"sha256": "{sha256}"}}')
    return sha256
