"""Had a language model settled on its answer before it reasoned?"""

from typing import TYPE_CHECKING, Any

from foregone.errors import UserError

if TYPE_CHECKING:
    from foregone.api import Results, ask, load, run

__all__ = ["Results", "UserError", "ask", "load", "run"]


def __getattr__(name: str) -> Any:
    """The API is imported when first used, so that the command line does not wait for pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'foregone' has no attribute {name!r}")
    from foregone import api

    return getattr(api, name)
