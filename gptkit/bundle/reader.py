"""Open a bundle: the folder that `export` writes and `runtime` reads."""

import hashlib
import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gptkit.architecture.config import Config
from gptkit.base.arrays import Array, Weights
from gptkit.base.errors import GptkitError
from gptkit.bundle import format_1, tokenizer_settings
from gptkit.bundle.layout import (
    CONFIG,
    GRAPH_FOLDER,
    MANIFEST,
    TOKENIZER,
    WEIGHTS,
)
from gptkit.bundle.manifest import damaged, describe_file, is_bundle, read_manifest
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.bundle.weights_file import Index, Stored
from gptkit.files import cache
from gptkit.files.jsonfile import parse_object
from gptkit.files.paths import changed_at


class _Version(NamedTuple):
    """What tells a file from what it was. By default, it is gone."""

    inode: int | None = None
    size: int = 0
    modified: int = 0
    changed: int = 0


class Bundle:
    """A bundle on disk. Opening it checks that it is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.manifest = read_manifest(self.folder)
        self._checked: dict[str, tuple[Path, _Version]] = {}  # the files that are not JSON
        self._refused = _Version()
        for name in self.manifest.files:
            self._check_file(name)
        if self.manifest.format_version == 1:
            self.manifest = format_1.with_tensors(self.folder, self.manifest)
        try:
            self.config = Config.from_dict(parse_object(self._read(CONFIG)))
        except ValueError:
            raise damaged(self.folder, f"{CONFIG} cannot be read") from None
        if self.in_integers and "h.0.ln_1.spread" not in self.index():
            self.config = replace(self.config, norms_lost=True)

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self.folder, self.manifest.files)

    @property
    def precision(self) -> str:
        return self.manifest.precision

    @property
    def in_integers(self) -> bool:
        return self.precision in ("int8", "int4")

    @property
    def digest(self) -> str:
        """Identifies the model's weights and arithmetic. Saved lenses hold it: never change it."""
        config = self.config
        scales = [config.attention_scale(layer) for layer in range(config.n_layer)]
        arithmetic = (config.n_head, config.activation, config.layer_norm_epsilon, scales)
        switches = [config.n_kv_head, config.parallel] if config.rotary else []
        weights = self.manifest.files[self.manifest.weights_file]
        return cache.key_of(weights["sha256"], arithmetic, *switches, *config.windows)

    @property
    def size(self) -> int:
        """Bytes on disk."""
        return sum(entry["bytes"] for entry in self.manifest.files.values())

    @property
    def has_twin(self) -> bool:
        """Whether an int8 copy comes with the model, to guess its tokens."""
        return "twin" in self.manifest.tensors

    def index(self, twin: bool = False) -> Index:
        """Where each tensor lies. What the twin lacks, it shares with the model."""
        tensors = self.manifest.tensors
        return tensors["model"] | tensors["twin"] if twin else tensors["model"]

    def tensor(self, stored: Stored) -> Array:
        """A copy in memory: a mapping would count as this process's for as long as it lasted."""
        path, count = self.folder / GRAPH_FOLDER / stored.file, math.prod(stored.shape)
        return np.fromfile(path, stored.dtype, count, offset=stored.offset).reshape(stored.shape)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        definition = self._read(TOKENIZER)
        try:
            return Tokenizer(definition.decode(), self.config.vocab_size)
        except Exception:  # the library's errors have no type of their own
            raise damaged(self.folder, f"{TOKENIZER} cannot be read") from None

    @cached_property
    def start_token(self) -> int | None:
        """The token that parts documents. A chat model's `bos_token` may open a turn instead."""
        if self.tokenizer.opening:
            return self.tokenizer.opening[0]
        named, end = self.config.bos_token_id, self.tokenizer.id_of(tokenizer_settings.END)
        if named is None or end in (None, named):
            return named
        bos_token = self.tokenizer.decode([named])
        return end if tokenizer_settings.marks_turns(bos_token, self.chat_template) else named

    @cached_property
    def chat_template(self) -> str | None:
        """The Jinja source that turns messages into a prompt: of several, the default."""
        settings = tokenizer_settings.read_settings(self.folder)
        templates = tokenizer_settings.named_templates(settings, self.folder)
        return templates.get(tokenizer_settings.DEFAULT_TEMPLATE)

    @cached_property
    def control_tokens(self) -> tuple[str, ...]:
        """The special tokens, and any added tag such as `<|user|>` that the chat template uses."""
        template, special = self.chat_template or "", self.tokenizer.special_ids
        return tuple(
            name
            for token, name in self.tokenizer.added.items()
            if token in special or (name.startswith(("<", "[")) and name in template)
        )

    @cached_property
    def special_tokens(self) -> dict[str, str]:
        """The text of each token that has a role, such as `bos_token`."""
        return tokenizer_settings.special_tokens(tokenizer_settings.read_settings(self.folder))

    def weights(self) -> Weights:
        """The checkpoint's tensors, mapped read-only from the ONNX files."""
        if self.precision != "fp32":
            raise GptkitError(
                f"{self.folder} is an {self.precision} bundle, whose weights are folded and "
                "rounded. This needs the model's own weights: use its fp32 bundle, which "
                f"`gptkit export {self.manifest.source}` writes."
            )
        self.check_weights()
        return self._mapped

    @cached_property
    def _mapped(self) -> Weights:
        self.check_unchanged()
        data, index = np.memmap(self.folder / WEIGHTS, np.uint8, "r"), self.index()
        try:
            return {
                name: np.ndarray(shape, "<f4", data, index[name].offset)
                for name, shape in self.config.weight_shapes().items()
            }
        except (KeyError, TypeError):
            raise damaged(self.folder, f"{MANIFEST} does not list its weights") from None

    def check_unchanged(self) -> None:
        """Graphs are opened on first need, and must all come from one export."""
        if not is_bundle(self.folder) or read_manifest(self.folder).files != self.manifest.files:
            raise GptkitError(
                f"The bundle {self.folder} was replaced or moved while in use. Load it again."
            )
        for name, (path, version) in self._checked.items():
            if _version(path) != version:
                self._check_again(name)

    def check_weights(self) -> None:
        """Refuse weights that were written over in place, which changes them in every mapping.

        A file that was only removed or replaced stays mapped as it was. This is quick.
        """
        for name in self._weights_files:
            path, version = self._checked[name]
            now = _version(path)
            if now != version and now.inode == version.inode:
                self._check_again(name)

    @cached_property
    def _weights_files(self) -> set[str]:
        """From the tensors' own index, since the formats name these files differently."""
        indexes = self.manifest.tensors.values()
        return {f"{GRAPH_FOLDER}/{stored.file}" for index in indexes for stored in index.values()}

    def _check_again(self, name: str) -> None:
        try:
            self._check_file(name)  # which passes after a mere `touch` or `chmod`
        except GptkitError:
            raise GptkitError(
                f"{self.folder / name} was written over while in use. Put it back, or export the "
                "model to a new folder and load that."
            ) from None

    def _read(self, name: str) -> bytes:
        """A JSON file, which git may have given other line endings."""
        try:
            contents = (self.folder / name).read_bytes()
        except OSError as error:
            raise GptkitError(f"Cannot read {self.folder / name}: {error.strerror}.") from None
        digests = (hashlib.sha256(form) for form in (contents, contents.replace(b"\r\n", b"\n")))
        if all(found.hexdigest() != self.manifest.files[name]["sha256"] for found in digests):
            raise damaged(self.folder, f"{name} does not match its checksum")
        return contents

    def _check_file(self, name: str) -> None:
        path, entry = self.folder / name, self.manifest.files[name]
        if not path.is_file():
            raise damaged(self.folder, f"{name} is missing")
        if path.suffix == ".json":
            return  # `_read` checks those that gptkit uses; users may edit the other loaders' files
        version = _version(path)
        if version.size != entry["bytes"]:
            problem = "is cut off" if version.size < entry["bytes"] else "has grown"
            sizes = f"{version.size:,} bytes, not {entry['bytes']:,}"
            raise damaged(self.folder, f"{name} {problem} ({sizes})")
        # Hashing the weights takes as long as loading them, so do it once for each copy.
        memo, large = cache.key_of("whole", entry, version), version.size > 1 << 22
        if not (large and cache.recall(memo)):
            if version == self._refused or describe_file(path) != entry:
                self._refused = version  # a server must not hash it again for each request
                raise damaged(self.folder, f"{name} does not match its checksum")
            if large:
                cache.remember(memo, True)
        self._checked[name] = path, version


def _version(path: Path) -> _Version:
    try:
        found = path.stat()
    except OSError:
        return _Version()
    return _Version(found.st_ino, found.st_size, found.st_mtime_ns, changed_at(path, found))


def _reopen(folder: Path, files: object) -> Bundle:
    """A bundle that was pickled. It must be the same one, or workers would differ in silence."""
    if not is_bundle(folder) or (bundle := Bundle(folder)).manifest.files != files:
        raise GptkitError(
            f"A pickled model holds only its bundle's path, {folder}, and that bundle is not "
            "there. Copy it there, or call gptkit.load in this process."
        )
    return bundle
