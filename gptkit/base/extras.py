"""Packages that the base install lacks, and the command that installs them."""

import shlex
from importlib import import_module
from typing import Any

from gptkit.base.errors import GptkitError

# The extras of setup.cfg. A message names their packages, since "gptkit" on PyPI is not ours.
_DATA = ["defusedxml>=0.7", "openpyxl>=3.1", "pyarrow>=16"]
EXTRAS = {
    "data": _DATA,
    "ray": [*_DATA, "ray[data]>=2.50"],
    "torch": ["sentencepiece>=0.2", "torch>=2.6", "transformers>=5.0"],
    "serve": [
        "httptools>=0.6",
        "prometheus-client>=0.20",
        "pydantic>=2.8",
        "starlette>=1.0",
        "uvicorn>=0.30",
    ],
}


def missing_extra(extra: str, purpose: str) -> GptkitError:
    command = shlex.join(["pip", "install", *EXTRAS[extra]])
    return GptkitError(f"{purpose} needs more packages. Install them with: {command}")


def from_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module that `extra` brings."""
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(extra, purpose) from None
