"""Compare a bundle with transformers: every graph, layer by layer, on the model's own text."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gptkit.arrays import Array
from gptkit.bundle import Bundle, Graph, Tensor
from gptkit.errors import GptkitError
from gptkit.export.checkpoint import Checkpoint
from gptkit.fidelity import compare
from gptkit.progress import log
from gptkit.runtime import providers
from gptkit.runtime.cores import usable_cores
from gptkit.runtime.engine import Engine
from gptkit.runtime.model import Model
from gptkit.runtime.runs import cache_names
from gptkit.workflows.samples import sample_windows

# precision: (the relative error of any layer, the mean KL divergence) that passes
LIMITS = {"fp32": (1e-4, 1e-6), "fp16": (0.02, 1e-3), "int8": (0.2, 0.05), "int4": (0.6, 0.5)}

# The draft only proposes tokens, and the static prefill graph runs with the static decode graph.
_GRAPHS = (Graph.STANDARD, Graph.PORTABLE, Graph.PROBE, Graph.FUSED, Graph.STATIC_DECODE)
_TOKENS = 128
_DECODED = 4  # of those, the last few go through the cache one at a time


@dataclass(frozen=True)
class Report:
    """For each graph, how far its results are from the reference's."""

    reference: str
    tokens: int
    layer_errors: dict[str, list[float]]  # one for each hidden state, then one for the logits
    kl: dict[str, float]

    def passes(self, precision: str) -> bool:
        most_error, most_kl = LIMITS[precision]
        errors = np.array(list(self.layer_errors.values()))
        return bool((errors <= most_error).all() and all(kl <= most_kl for kl in self.kl.values()))

    def describe(self) -> str:
        """A table with a row for each layer and a column for each graph."""
        *layers, logits = zip(*self.layer_errors.values(), strict=True)
        rows = {Tensor.hidden(n): errors for n, errors in enumerate(layers)}
        rows |= {"logits": logits, "mean KL": tuple(self.kl.values())}
        lines = [
            f"Relative error against {self.reference}, on {self.tokens} tokens:",
            f"{'graph':<17}" + "".join(f"{graph:>15}" for graph in self.kl),
            *(f"{name:<17}" + "".join(f"{x:>15.1e}" for x in row) for name, row in rows.items()),
        ]
        return "\n".join(lines)


def require_transformers() -> None:
    """Fail before a long export, rather than after it."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise GptkitError("Verifying needs torch and transformers: `pip install 'gptkit[torch]'`.")


def verify_bundle(folder: Path, checkpoint: Checkpoint) -> Report:
    """Check the bundle in `folder` against `checkpoint`, and put the result in its manifest."""
    log.info("Comparing the bundle with transformers.")
    bundle = Bundle(folder)
    length = min(_TOKENS, bundle.config.n_positions)
    ids = sample_windows(Model(bundle, "cpu", speculate=False), 1, length, seed=0)[0].tolist()
    name, expected_logits, expected_states = _run_reference(checkpoint, ids)

    report = Report(name, length, {}, {})
    size = bundle.tokenizer.size
    expected_logits = _centred(expected_logits[:, :size])
    for graph in filter(bundle.has, _GRAPHS):
        logits, states = run_graph(bundle, graph, ids)
        logits = _centred(logits[:, :size])
        errors = map(_relative_error, [*states, logits], [*expected_states, expected_logits])
        report.layer_errors[graph.value] = list(errors)
        report.kl[graph.value] = max(compare(expected_logits, logits).kl, 0.0)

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


def recorded(bundle: Bundle) -> Report:
    """The report that `verify_bundle` left in the manifest."""
    return Report(**(bundle.manifest.fidelity or {})["verified"])


def run_graph(
    bundle: Bundle, graph: Graph, ids: list[int], threads: int | None = None
) -> tuple[Array, Array]:
    """One graph's logits [tokens, vocab] and hidden states [layers + 1, tokens, width]."""
    cpu = dataclasses.replace(providers.find("cpu"), graphs={bundle.precision: graph})
    engine = Engine(bundle, cpu, threads or usable_cores())
    split = max(len(ids) - _DECODED, 1)
    pieces = [ids[:split], *([token] for token in ids[split:])]
    if graph is Graph.STANDARD:
        results = list(_run_standard(engine, pieces))
    else:
        run = engine.start(1, len(ids), attentions=graph is Graph.PROBE)
        steps = (run.feed([piece], len(piece), states=True) for piece in pieces)
        results = [(step.logits[0], step.states[0][:-1]) for step in steps]
    logits, states = zip(*results, strict=True)
    return np.concatenate(logits), np.concatenate(states, axis=1)


def _run_standard(engine: Engine, pieces: list[list[int]]) -> Iterator[tuple[Array, Array]]:
    """gptkit does not use this graph itself, so it is driven as another loader would."""
    config, end = engine.config, 0
    past, present = zip(*cache_names(config), strict=True)
    hidden = [Tensor.hidden(layer) for layer in range(config.n_layer + 1)]
    cache = [np.zeros((1, config.n_head, 0, config.head_size), np.float32)] * len(past)
    for piece in pieces:
        start, end = end, end + len(piece)
        inputs = {
            Tensor.INPUT_IDS: np.array([piece], np.int64),
            Tensor.POSITION_IDS: np.arange(start, end, dtype=np.int64)[None],
            Tensor.ATTENTION_MASK: np.ones((1, end), np.int64),
            **dict(zip(past, cache, strict=True)),
        }
        outputs = [Tensor.LOGITS, *hidden, *present]
        logits, *rest = engine.session(Graph.STANDARD).run(outputs, inputs)
        cache = rest[len(hidden) :]
        yield logits[0], np.concatenate(rest[: len(hidden)])


def _relative_error(actual: Array, expected: Array) -> float:
    """Averaged over tokens, each against its own norm, since position 0's would drown the rest."""
    norms = np.maximum(np.linalg.norm(expected, axis=-1), np.finfo(np.float32).tiny)
    return float(np.mean(np.linalg.norm(actual - expected, axis=-1) / norms))


def _centred(logits: Array) -> Array:
    """GPT-2's logits share a large offset, which means nothing and would flatter the error."""
    centred: Array = logits - logits.mean(-1, np.float64, keepdims=True)
    return centred


def _run_reference(checkpoint: Checkpoint, ids: list[int]) -> tuple[str, Array, Array]:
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
            out = model.eval()(torch.tensor([ids]), output_hidden_states=True)
    return name, out.logits[0].numpy(), torch.cat(out.hidden_states).numpy()


def _load_reference(checkpoint: Checkpoint) -> tuple[str, Any]:
    """Loaded from the original files where it can be, so that reading them is checked too."""
    import torch
    import transformers

    name, kind = f"transformers {transformers.__version__}", transformers.GPT2LMHeadModel
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    if checkpoint.pretrained is None or (checkpoint.adapter and not find_spec("peft")):
        config = transformers.GPT2Config(**checkpoint.config.to_dict())
        weights = {key: torch.from_numpy(values) for key, values in checkpoint.weights.items()}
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
