"""The one kind of error that users are meant to see, and telling when memory or the disk has run out."""

import errno


class UserError(Exception):
    """Something the user can put right. The message names the cause and says what to do."""


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an error class for it, and that too says so in words."""
    return isinstance(error, MemoryError) or any(
        words in str(error).lower() for words in ("out of memory", "can't allocate memory", "bad_alloc")
    )


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
