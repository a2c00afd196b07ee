"""Export GPT-2 and its relatives to ONNX, generate from them fast, and look inside them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gptkit.base.errors import GptkitError
from gptkit.base.version import VERSION as __version__

if TYPE_CHECKING:
    from gptkit.export.api import export_model
    from gptkit.loading import load
    from gptkit.runtime.edits import AddVector, Patch, ReplaceState, SilenceHead
    from gptkit.runtime.hooks import Hook
    from gptkit.runtime.model import Model

__all__ = [
    "AddVector",
    "GptkitError",
    "Hook",
    "Model",
    "Patch",
    "ReplaceState",
    "SilenceHead",
    "__version__",
    "export_model",
    "load",
]

# Imported on first use, so that `gptkit --help` starts at once.
_HOMES = {
    "AddVector": "runtime.edits",
    "Patch": "runtime.edits",
    "ReplaceState": "runtime.edits",
    "SilenceHead": "runtime.edits",
    "Hook": "runtime.hooks",
    "Model": "runtime.model",
    "export_model": "export.api",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gptkit' has no attribute {name!r}")
    return getattr(import_module(f"gptkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
