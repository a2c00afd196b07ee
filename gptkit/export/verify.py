"""Compare a bundle with transformers: every graph, layer by layer, on the model's own text."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.stored import to_stored
from gptkit.base.arrays import Array
from gptkit.base.errors import GptkitError
from gptkit.base.extras import missing_extra
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.bundle.layout import FOR_LOADERS
from gptkit.export.checkpoint import Checkpoint
from gptkit.graphs.spec import Form, Graph, Tensor, cache_names, can_fuse
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.cores import usable_cores
from gptkit.runtime.decoding.samples import sample_windows
from gptkit.runtime.fidelity import compare

# precision: (the relative error of any layer, the mean KL divergence) that passes
LIMITS = {"fp32": (1e-4, 1e-6), "fp16": (0.02, 1e-3), "int8": (0.2, 0.05), "int4": (0.6, 0.5)}
# Some models, such as Pythia, magnify rounding. In fp32, an error then passes up to this many times
# the gap between transformers' own fp32 and fp64.
_OVER_ROUNDING = 3

# A column of the report: the form of its graph. "probe" has every attention map tapped.
GRAPHS = {
    "model": Form.STANDARD,
    "portable": Form.PORTABLE,
    "probe": Form.FUSED,
    "fused": Form.FUSED,
    "static_decode": Form.STATIC,
}
_TOKENS = 128
_DECODED = 4  # of those, the last few go through the cache one at a time

Results = tuple[Array, Array]  # logits [tokens, vocab], hidden states [layers + 1, tokens, width]


@dataclass(frozen=True)
class Verification:
    """For each graph, how far its results are from the reference's."""

    reference: str
    tokens: int
    layer_errors: dict[str, list[float]]  # one for each hidden state, then one for the logits
    kl: dict[str, float]
    # The same figures for the reference in fp64, if they were needed: each layer's, then the KL.
    rounding: list[float] | None = None

    def passes(self, precision: str) -> bool:
        most_error: float | Array
        most_error, most_kl = LIMITS[precision]
        if self.rounding:  # a KL grows with the square of the error
            most_error = np.maximum(most_error, _OVER_ROUNDING * np.array(self.rounding[:-1]))
            most_kl = max(most_kl, _OVER_ROUNDING**2 * self.rounding[-1])
        errors = np.array(list(self.layer_errors.values()))
        return bool((errors <= most_error).all() and all(kl <= most_kl for kl in self.kl.values()))

    def describe(self) -> str:
        """A table with a row for each layer and a column for each graph."""
        columns = {graph: [*self.layer_errors[graph], kl] for graph, kl in self.kl.items()}
        columns |= {"itself in fp64": self.rounding} if self.rounding else {}
        *layers, logits, kl = zip(*columns.values(), strict=True)
        rows = {Tensor.hidden(n): errors for n, errors in enumerate(layers)}
        rows |= {"logits": logits, "mean KL": kl}
        lines = [
            f"Relative error against {self.reference}, on {self.tokens} tokens:",
            f"{'graph':<17}" + "".join(f"{graph:>15}" for graph in columns),
            *(f"{name:<17}" + "".join(f"{x:>15.1e}" for x in row) for name, row in rows.items()),
        ]
        return "\n".join(lines)


def require_transformers() -> None:
    """Fail before a long export, rather than after it."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise missing_extra("torch", "Verifying")


def verify_bundle(folder: Path, checkpoint: Checkpoint) -> Verification:
    """Check the bundle in `folder` against `checkpoint`, and put the result in its manifest."""
    log.info("Comparing the bundle with transformers.")
    bundle = Bundle(folder)
    length = min(_TOKENS, bundle.config.n_positions)
    [ids] = sample_windows(_backend(bundle, providers.find("cpu")), 1, length, seed=0).tolist()
    name, expected = _run_reference(checkpoint, ids, "float32")
    distances = partial(_distances, expected, bundle.tokenizer.size)

    report = Verification(name, length, {}, {})
    for graph in graphs_of(bundle):
        *report.layer_errors[graph], report.kl[graph] = distances(run_graph(bundle, graph, ids))
    if bundle.precision == "fp32" and not report.passes("fp32"):
        _, exact = _run_reference(checkpoint, ids, "float64")
        report = dataclasses.replace(report, rounding=distances(exact))

    if not report.passes(bundle.precision):
        most_error, most_kl = LIMITS[bundle.precision]
        advice = "Please report this." if bundle.precision == "fp32" else "Try a higher precision."
        raise GptkitError(
            f"The export does not agree with transformers, so it was not kept. In "
            f"{bundle.precision}, an error may reach {most_error:g} and the KL {most_kl:g}. "
            f"{advice}\n\n{report.describe()}"
        )
    fidelity = {**(bundle.manifest.fidelity or {}), "verified": dataclasses.asdict(report)}
    dataclasses.replace(bundle.manifest, fidelity=fidelity).write(folder)
    return report


def recorded(bundle: Bundle) -> Verification:
    """The report that `verify_bundle` left in the manifest."""
    return Verification(**(bundle.manifest.fidelity or {})["verified"])


def graphs_of(bundle: Bundle) -> list[str]:
    """The columns that apply to `bundle`. A twin only guesses, so it needs no check."""
    present = {
        "model": bundle.precision in FOR_LOADERS,
        "fused": can_fuse(bundle.config),
        "static_decode": bundle.precision == "fp32",
    }
    return [graph for graph in GRAPHS if present.get(graph, True)]


def run_graph(bundle: Bundle, graph: str, ids: list[int], threads: int | None = None) -> Results:
    """What one graph gives, with the last few tokens fed through its cache."""
    cpu = dataclasses.replace(providers.find("cpu"), forms={bundle.precision: GRAPHS[graph]})
    backend = _backend(bundle, cpu, threads)
    split = max(len(ids) - _DECODED, 1)
    pieces = [ids[:split], *([token] for token in ids[split:])]
    run = _run_standard if graph == "model" else partial(_run_own, probe=graph == "probe")
    logits, states = zip(*run(backend, pieces), strict=True)
    return np.concatenate(logits), np.concatenate(states, axis=1)


def _backend(bundle: Bundle, cpu: providers.Provider, threads: int | None = None) -> OrtBackend:
    """A large model is read from its mapped file: packed, a graph may take twice its size."""
    return OrtBackend(bundle, cpu, threads or usable_cores(), pack=not bundle.config.is_large)


def _run_own(backend: OrtBackend, pieces: list[list[int]], probe: bool) -> Iterator[Results]:
    states = activations.hidden_states(backend.config)
    maps = activations.in_blocks(backend.config, activations.PATTERN) if probe else []
    cache = backend.cache()
    slot = cache.join(sum(map(len, pieces)))
    for piece in pieces:
        [output] = cache.feed([Feed(slot, piece, len(piece), states + maps)])
        yield output.logits, np.array([output.activations[name] for name in states])


def _run_standard(backend: OrtBackend, pieces: list[list[int]]) -> Iterator[Results]:
    """gptkit does not use this graph itself, so it is driven as another loader would."""
    config, end = backend.config, 0
    past, present = zip(*cache_names(config), strict=True)
    hidden = [Tensor.hidden(layer) for layer in range(config.n_layer + 1)]
    cache = [np.zeros((1, config.n_kv_head, 0, config.head_size), np.float32)] * len(past)
    for piece in pieces:
        start, end = end, end + len(piece)
        inputs = {
            Tensor.INPUT_IDS: np.array([piece], np.int64),
            Tensor.POSITION_IDS: np.arange(start, end, dtype=np.int64)[None],
            Tensor.ATTENTION_MASK: np.ones((1, end), np.int64),
            **dict(zip(past, cache, strict=True)),
        }
        outputs = [Tensor.LOGITS, *hidden, *present]
        logits, *rest = backend.sessions.of(Graph(Form.STANDARD)).ort.run(outputs, inputs)
        cache = rest[len(hidden) :]
        yield logits[0], np.concatenate(rest[: len(hidden)])


def _distances(expected: Results, vocab: int, found: Results) -> list[float]:
    """The relative error of each hidden state and of the logits, and then the KL."""
    theirs, ours = ([*states, _centred(logits[:, :vocab])] for logits, states in (expected, found))
    return [*map(_relative_error, ours, theirs), max(compare(theirs[-1], ours[-1]).kl, 0.0)]


def _relative_error(actual: Array, expected: Array) -> float:
    """Averaged over tokens, each against its own norm, since position 0's would drown the rest."""
    norms = np.maximum(np.linalg.norm(expected, axis=-1), np.finfo(np.float32).tiny)
    return float(np.mean(np.linalg.norm(actual - expected, axis=-1) / norms))


def _centred(logits: Array) -> Array:
    """GPT-2's logits share a large offset, which means nothing and would flatter the error."""
    centred: Array = logits - logits.mean(-1, np.float64, keepdims=True)
    return centred


def _run_reference(checkpoint: Checkpoint, ids: list[int], dtype: str) -> tuple[str, Results]:
    import torch

    with _quiet_transformers():
        try:
            name, model = _load_reference(checkpoint)
        except (GptkitError, MemoryError):
            raise
        except Exception as error:
            raise GptkitError(
                f"transformers cannot load this checkpoint to compare with it ({error}). "
                "Export it without --verify."
            ) from None
        with torch.no_grad():
            out = model.eval().to(getattr(torch, dtype))(
                torch.tensor([ids]), output_hidden_states=True
            )
    return name, (out.logits[0].numpy(), torch.cat(out.hidden_states).numpy())


def _load_reference(checkpoint: Checkpoint) -> tuple[str, Any]:
    """Loaded from the original files where it can be, so that reading them is checked too."""
    import torch
    import transformers

    name = f"transformers {transformers.__version__}"
    kind = getattr(transformers, checkpoint.config.family.model_class)
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    if checkpoint.pretrained is None or (checkpoint.adapter and not find_spec("peft")):
        config = kind.config_class(**checkpoint.config.to_dict())
        weights = {
            key: torch.from_numpy(np.ascontiguousarray(values))
            for key, values in to_stored(checkpoint.config, checkpoint.weights)
        }
        model = kind.from_pretrained(None, config=config, state_dict=weights, **options)
        return f"{name} (given the weights as gptkit read them)", model

    model = kind.from_pretrained(checkpoint.pretrained, local_files_only=True, **options)
    if checkpoint.adapter in (None, checkpoint.pretrained):  # it applies one that it finds there
        return name, model
    import peft

    model.resize_token_embeddings(checkpoint.config.vocab_size, mean_resizing=False)
    adapted = peft.PeftModel.from_pretrained(model, str(checkpoint.adapter), torch_device="cpu")
    return f"{name} with peft {peft.__version__}", adapted


@contextlib.contextmanager
def _quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
