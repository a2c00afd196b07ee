"""Open one graph on one provider, or fail: ONNX Runtime would fall back to the CPU in silence."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import onnxruntime as ort

from gptkit.bundle import Bundle, Graph
from gptkit.errors import GptkitError
from gptkit.runtime.providers import Provider

_FATAL_ONLY = 4  # its errors reach us as exceptions, and need not be logged too


def open_session(
    bundle: Bundle,
    graph: Graph,
    provider: Provider,
    threads: int,
    *,
    pack: bool = True,
    record_nodes: bool = False,
) -> ort.InferenceSession:
    """With `pack`, weights are copied into the kernels' layout: faster to run, slower to load."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.enable_mem_pattern = False  # it would plan, and keep, a buffer for each new shape
    if graph in (Graph.FUSED, Graph.DRAFT) or not provider.optimise:
        # Already fused, or left for the provider to fuse: the passes would only cost time.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    entries = {
        # A pool that spins between runs starves the other session of a speculating pair.
        "session.force_spinning_stop": True,
        "session.disable_prepacking": not pack,
        "session.record_ep_graph_assignment_info": record_nodes,
    }
    for key, on in entries.items():
        options.add_session_config_entry(key, str(int(on)))

    path = bundle.path(graph)
    with failures(f"The {provider.name} provider cannot load {path}"):
        session = ort.InferenceSession(
            path,
            options,
            providers=[(provider.ort_name, provider.prepare(threads))],
            disabled_optimizers=set(provider.disabled_optimizers),
            enable_fallback=0,
        )
    if provider.ort_name not in session.get_providers():
        raise GptkitError(
            f"The {provider.name} provider is installed but did not start: its device, driver or "
            "libraries are missing. Install them, or use the cpu provider."
        )
    return session


def node_counts(bundle: Bundle, provider: Provider) -> dict[str, Counter[str]]:
    """For each provider that takes a part of the graph, how many nodes of each operator."""
    graph = provider.graph(bundle)
    session = open_session(bundle, graph, provider, 1, pack=False, record_nodes=True)
    counts: dict[str, Counter[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        counts.setdefault(part.ep_name, Counter()).update(n.op_type for n in part.get_nodes())
    return counts


@contextlib.contextmanager
def failures(what: str) -> Iterator[None]:
    """Report ONNX Runtime's exceptions, which share no base class, as ours."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise GptkitError(f"{what}: {str(error).strip()}") from error
