"""Who is measured, in which environment, and with which settings."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.environments import OPTIMUM, ROOT, Environment
from gptkit.bench.worker import Worker

# These two stand alone: CTranslate2 imports torch if it can, which would cost it time and memory.
CTRANSLATE2 = Environment("ctranslate2", ("ctranslate2==4.9.4", "tokenizers<1"))
LLAMA_CPP = Environment(
    "llama-cpp",
    (
        "--no-binary=llama-cpp-python",
        "--no-cache-dir",
        "llama-cpp-python==0.3.38",
        "gguf",
        "safetensors",
    ),
    # A generic build decodes at as little as half the speed.
    build_variables={"CMAKE_ARGS": "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"},
)


@dataclass(frozen=True)
class Package:
    subject: str  # module:Class
    package: str
    environment: Environment | None = None  # None is the running Python

    def python(self) -> str:
        return str(self.environment.python()) if self.environment else sys.executable


_ENGINES = "benchmarks.peers.engines"
FAMILIES = {
    "transformers": Package(f"{_ENGINES}.hugging_face:Transformers", "transformers"),
    "optimum": Package(f"{_ENGINES}.hugging_face:Optimum", "optimum-onnx", OPTIMUM),
    "CTranslate2": Package(f"{_ENGINES}.ctranslate:CTranslate2", "ctranslate2", CTRANSLATE2),
    "llama.cpp": Package(f"{_ENGINES}.llama:Llama", "llama-cpp-python", LLAMA_CPP),
    "gptkit": Package(f"{_ENGINES}.ours:Gptkit", "gptkit"),
}


@dataclass(frozen=True)
class Contender:
    family: str
    format: str  # in the family's own words
    arguments: Mapping[str, Any] = field(default_factory=dict)
    variant: str = ""  # how it differs from the family's default, which it does only in decoding

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [f"{self.family} {self.format}", self.variant]))

    @property
    def ours(self) -> bool:
        return self.family == "gptkit"

    @property
    def exact(self) -> bool:
        return self.format in ("fp32", "float32", "F32")

    def start(self, path: Path, threads: int, python: str) -> Worker:
        arguments = {"path": str(path), "threads": threads, **self.arguments}
        return Worker(FAMILIES[self.family].subject, arguments, python, {"PYTHONPATH": str(ROOT)})


def _gptkit(precision: str, speculate: bool) -> Contender:
    arguments = {"provider": "native", "speculate": speculate}
    return Contender("gptkit", precision, arguments, variant="" if speculate else "no speculation")


def _lookup(kind: str) -> Contender:
    """llama-cpp-python's own speculation, which drafts from n-grams and is off by default."""
    return Contender("llama.cpp", kind, {"lookup": 5}, variant="prompt lookup")


CONTENDERS = {
    "transformers": Contender("transformers", "fp32"),
    "optimum": Contender("optimum", "fp32"),
    "ct2-fp32": Contender("CTranslate2", "float32"),
    "llama-f32": Contender("llama.cpp", "F32"),
    "llama-f32-lookup": _lookup("F32"),
    "gptkit-fp32-plain": _gptkit("fp32", speculate=False),
    "gptkit-fp32": _gptkit("fp32", speculate=True),
    "ct2-int8": Contender("CTranslate2", "int8"),
    "llama-q8": Contender("llama.cpp", "Q8_0"),
    "llama-q8-lookup": _lookup("Q8_0"),
    "gptkit-int8-plain": _gptkit("int8", speculate=False),
    "gptkit-int8": _gptkit("int8", speculate=True),
    "llama-q4": Contender("llama.cpp", "Q4_0"),
    "llama-q4-lookup": _lookup("Q4_0"),
    "gptkit-int4-plain": _gptkit("int4", speculate=False),
    "gptkit-int4": _gptkit("int4", speculate=True),
}
