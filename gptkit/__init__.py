"""Export GPT-2 to ONNX, generate from it fast, and look inside it, without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gptkit.errors import GptkitError
from gptkit.version import VERSION as __version__

if TYPE_CHECKING:
    from gptkit.runtime.edits import AddVector, ReplaceState, SilenceHead
    from gptkit.runtime.model import Model
    from gptkit.workflows.export import export_model
    from gptkit.workflows.load import load

__all__ = [
    "AddVector",
    "GptkitError",
    "Model",
    "ReplaceState",
    "SilenceHead",
    "__version__",
    "export_model",
    "load",
]

# Imported on first use, so that `gptkit --help` starts at once.
_HOMES = {
    "AddVector": "runtime.edits",
    "ReplaceState": "runtime.edits",
    "SilenceHead": "runtime.edits",
    "Model": "runtime.model",
    "export_model": "workflows.export",
    "load": "workflows.load",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gptkit' has no attribute {name!r}")
    return getattr(import_module(f"gptkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
