"""The bundle: the folder that `export` writes and `runtime` reads.

Only this module knows its file names, its tensor names and its manifest.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gptkit import cache
from gptkit.arrays import Weights
from gptkit.checks import check_choice
from gptkit.config import Config
from gptkit.defaults import PRECISIONS
from gptkit.errors import GptkitError
from gptkit.tokenizer import Tokenizer
from gptkit.version import VERSION

FORMAT_VERSION = 1

MANIFEST = "gptkit.json"
CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
GENERATION_CONFIG = "generation_config.json"
GENAI_CONFIG = "genai_config.json"
GRAPH_FOLDER = "onnx"
WEIGHTS = f"{GRAPH_FOLDER}/model.onnx_data"
DRAFT_WEIGHTS = f"{GRAPH_FOLDER}/draft.onnx_data"

# Tokens that the static prefill graph takes at once.
STATIC_CHUNK = 64


class Graph(StrEnum):
    """The graphs that a bundle may hold. docs/bundle.md gives their inputs and outputs."""

    STANDARD = "model"  # the portable graph, with the interface that other loaders expect
    PORTABLE = "portable"  # the same, but the head runs only on chosen rows
    PROBE = "probe"  # the same again, with attention maps out and interventions in
    FUSED = "fused"
    DRAFT = "draft"  # an fp32 bundle's fused int8 twin
    STATIC_PREFILL = "static_prefill"
    STATIC_DECODE = "static_decode"

    @property
    def file(self) -> str:
        return f"{GRAPH_FOLDER}/{self.value}.onnx"


class Tensor:
    """The names of the graphs' inputs and outputs."""

    INPUT_IDS = "input_ids"
    POSITION_IDS = "position_ids"
    ATTENTION_MASK = "attention_mask"
    ATTENTION_BIAS = "attention_bias"
    LAST_POSITIONS = "seqlens_k"
    TOTAL_LENGTH = "total_sequence_length"
    STATE_ROWS = "state_rows"
    LOGIT_ROWS = "logit_rows"
    EMBEDDING = "wte.weight"  # an optional input of int8 and int4 graphs
    LOGITS = "logits"
    FINAL_RESIDUAL = "final_residual"

    @staticmethod
    def past(layer: int) -> tuple[str, str]:
        return f"past_key_values.{layer}.key", f"past_key_values.{layer}.value"

    @staticmethod
    def present(layer: int) -> tuple[str, str]:
        return f"present.{layer}.key", f"present.{layer}.value"

    @staticmethod
    def hidden(layer: int) -> str:
        return f"hidden_states.{layer}"

    @staticmethod
    def attention(layer: int) -> str:
        return f"attentions.{layer}"

    @staticmethod
    def edit(layer: int) -> tuple[str, str]:
        """The residual stream there becomes `stream * keep + add`."""
        return f"keep.{layer}", f"add.{layer}"

    @staticmethod
    def head_gain(layer: int) -> str:
        return f"head_gain.{layer}"


def masked_score(dtype: DTypeLike) -> float:
    """What is added to an attention score to hide it. The sum must stay finite."""
    return -3e4 if dtype == np.float16 else -1e30


@dataclass(frozen=True)
class Manifest:
    """The contents of `gptkit.json`."""

    source: str
    revision: str | None
    precision: str
    graphs: dict[str, str]  # graph: file
    files: dict[str, dict[str, Any]]  # file: its bytes and sha256
    fidelity: dict[str, Any] | None = None
    format_version: int = FORMAT_VERSION
    gptkit_version: str = VERSION

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, asdict(self))


def write_json(path: Path, contents: object) -> None:
    path.write_text(json.dumps(contents, indent=2) + "\n", encoding="utf-8", newline="\n")


def describe_file(path: Path) -> dict[str, Any]:
    """A file's entry in the manifest."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"bytes": path.stat().st_size, "sha256": digest}


def is_bundle(folder: Path) -> bool:
    """Whether `folder` claims to be a bundle, whole or not."""
    return (folder / MANIFEST).is_file()


class Bundle:
    """A bundle on disk. Opening it checks that it is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.manifest = read_manifest(self.folder)
        for name in self.manifest.files:
            self._check_file(name)
        try:
            self.config = Config.from_dict(json.loads(self._read(CONFIG)))
        except (ValueError, AttributeError):
            raise _damaged(self.folder, f"{CONFIG} cannot be read") from None

    @property
    def precision(self) -> str:
        return self.manifest.precision

    @property
    def digest(self) -> str:
        """Identifies the model's weights and arithmetic. Saved lenses hold it: never change it."""
        config = self.config
        scales = [config.attention_scale(layer) for layer in range(config.n_layer)]
        arithmetic = (config.n_head, config.activation, config.layer_norm_epsilon, scales)
        return cache.key_of(self.manifest.files[WEIGHTS]["sha256"], arithmetic)

    @property
    def size(self) -> int:
        """Bytes on disk."""
        return sum(entry["bytes"] for entry in self.manifest.files.values())

    def has(self, graph: Graph) -> bool:
        return graph in self.manifest.graphs

    def path(self, graph: Graph) -> Path:
        self._check_unchanged()
        return self.folder / self.manifest.graphs[graph]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        definition = self._read(TOKENIZER)
        try:
            return Tokenizer(definition.decode(), self.config.vocab_size)
        except Exception:  # the library's errors have no type of their own
            raise _damaged(self.folder, f"{TOKENIZER} cannot be read") from None

    def weights(self) -> Weights:
        """The checkpoint's tensors, mapped read-only from the ONNX files."""
        if self.precision != "fp32":
            raise GptkitError(
                f"{self.folder} is an {self.precision} bundle, whose weights are folded and "
                "rounded. This needs the model's own weights: use its fp32 bundle, which "
                f"`gptkit export {self.manifest.source}` writes."
            )
        return self._mapped

    @cached_property
    def _mapped(self) -> Weights:
        import onnx

        graph = onnx.load(self.path(Graph.STANDARD), load_external_data=False).graph
        offsets = {
            tensor.name: int(entry.value)
            for tensor in graph.initializer
            for entry in tensor.external_data
            if entry.key == "offset"
        }
        data = np.memmap(self.folder / WEIGHTS, np.uint8, "r")
        return {
            name: np.ndarray(shape, "<f4", data, offsets[name])
            for name, shape in self.config.weight_shapes().items()
        }

    def _check_unchanged(self) -> None:
        """Graphs are opened on first need, and must all come from one export."""
        if not is_bundle(self.folder) or read_manifest(self.folder).files != self.manifest.files:
            raise GptkitError(
                f"The bundle {self.folder} was replaced or moved while in use. Load it again."
            )

    def _read(self, name: str) -> bytes:
        """A JSON file, which git may have given other line endings."""
        try:
            contents = (self.folder / name).read_bytes()
        except OSError as error:
            raise GptkitError(f"Cannot read {self.folder / name}: {error.strerror}.") from None
        digests = (hashlib.sha256(form) for form in (contents, contents.replace(b"\r\n", b"\n")))
        if all(found.hexdigest() != self.manifest.files[name]["sha256"] for found in digests):
            raise _damaged(self.folder, f"{name} does not match its checksum")
        return contents

    def _check_file(self, name: str) -> None:
        path, entry = self.folder / name, self.manifest.files[name]
        if not path.is_file():
            raise _damaged(self.folder, f"{name} is missing")
        if path.suffix == ".json":
            return  # `_read` checks those that gptkit uses; users may edit the other loaders' files
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise _damaged(self.folder, f"{name} is a link to a file outside it")
        stat = path.stat()
        if stat.st_size != entry["bytes"]:
            problem = "is cut off" if stat.st_size < entry["bytes"] else "has grown"
            sizes = f"{stat.st_size:,} bytes, not {entry['bytes']:,}"
            raise _damaged(self.folder, f"{name} {problem} ({sizes})")
        # Hashing the weights takes as long as loading them, so do it once for each copy.
        memo = cache.key_of("whole", entry, stat.st_ino, stat.st_mtime_ns)
        large = stat.st_size > 1 << 22
        if large and cache.recall(memo):
            return
        if describe_file(path) != entry:
            raise _damaged(self.folder, f"{name} does not match its checksum")
        if large:
            cache.remember(memo, True)


def read_manifest(folder: Path) -> Manifest:
    """Read `gptkit.json`, which must be of a known version and name no file outside `folder`."""
    try:
        contents = json.loads((folder / MANIFEST).read_bytes())
        if contents["format_version"] > FORMAT_VERSION:
            raise GptkitError(
                f"The bundle {folder} has format version {contents['format_version']}, and this "
                f"gptkit reads up to {FORMAT_VERSION}. Upgrade gptkit to use it."
            )
        manifest = Manifest(**{key: contents[key] for key in Manifest.__annotations__})
        check_choice(f"The precision in {folder / MANIFEST}", manifest.precision, PRECISIONS)
        for name, entry in manifest.files.items():
            parts = PurePosixPath(name).parts
            if not parts or parts[0] == "/" or ".." in parts or set(name) & set("\\:"):
                raise _damaged(folder, f"{MANIFEST} names a file outside it, {name!r}")
            if not isinstance(entry["bytes"], int) or not isinstance(entry["sha256"], str):
                raise TypeError
        needed = {CONFIG, TOKENIZER, WEIGHTS, manifest.graphs[Graph.PORTABLE]}
        for name in sorted(needed.union(manifest.graphs.values()) - manifest.files.keys()):
            raise _damaged(folder, f"{name!r} is outside the files that {MANIFEST} lists")
    except OSError as error:
        raise GptkitError(f"Cannot read {folder / MANIFEST}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(folder, f"{MANIFEST} cannot be read") from None
    return manifest


def _damaged(folder: Path, problem: str) -> GptkitError:
    return GptkitError(
        f"The bundle {folder} is damaged: {problem}. "
        "Copy it again, or export it again with --force."
    )
