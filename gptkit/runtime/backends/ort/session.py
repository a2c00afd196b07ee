"""One graph on one provider, or an error: ONNX Runtime would fall back to the CPU in silence."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import onnxruntime as ort

from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.bundle.layout import GRAPH_FOLDER
from gptkit.graphs.spec import Form, Graph
from gptkit.graphs.store import graph_bytes
from gptkit.runtime import after_fork
from gptkit.runtime.backends.ort import huge_pages
from gptkit.runtime.backends.ort.providers import ORT_RELEASE, Provider

_FATAL_ONLY = 4  # its errors reach us as exceptions, and need not be logged too
# Threads that sleep between steps are slow to wake, and ones that spin on starve other sessions.
# Older releases are not known to take a limit.
_LIMITS_SPIN = ORT_RELEASE >= (1, 32)
_NO_SPINNING = {"force_spinning_stop": 1}
_SPINNING = {"intra_op.spin_duration_us": 1500} if _LIMITS_SPIN else _NO_SPINNING
_RUNS_BEFORE_HUGE_PAGES = 256


class Session:
    """With `pack`, weights are copied into the kernels' layout: faster to run, slower to load.

    With `stage`, it runs only that part of `graph`.
    """

    def __init__(
        self,
        graph: Graph | bytes,
        bundle: Bundle,
        provider: Provider,
        threads: int,
        *,
        pack: bool = False,
        stage: bytes | None = None,
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        options.enable_mem_pattern = False  # it would plan, and keep, a buffer for each new shape
        if (isinstance(graph, Graph) and graph.form is Form.FUSED) or not provider.optimise:
            # Already fused, or left for the provider to fuse: the passes would only cost time.
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        entries: dict[str, object] = {
            **(_NO_SPINNING if stage else _SPINNING),  # the next stage's threads need the cores
            "disable_prepacking": int(not pack),
            "record_ep_graph_assignment_info": int(not pack),
        }
        model = graph if isinstance(graph, bytes) else stage or graph_bytes(bundle, graph)
        if isinstance(graph, Graph):
            entries["model_external_initializers_file_folder_path"] = bundle.folder / GRAPH_FOLDER
        for key, value in entries.items():
            options.add_session_config_entry(f"session.{key}", str(value))

        self._provider = provider
        common = provider.prepare(threads)
        holds_weights = pack and provider.name == "cpu"
        earlier = huge_pages.private_pages() if holds_weights else set()
        with (
            provider.starting(bundle, model) as own,
            failures(f"The {provider.name} provider cannot load {bundle.folder}"),
        ):
            self.ort = ort.InferenceSession(
                model,
                options,
                providers=[(provider.ort_name, common | own)],
                disabled_optimizers=set(provider.disabled_optimizers),
                enable_fallback=0,
            )
        self._pages = sorted(huge_pages.private_pages() - earlier) if holds_weights else []
        self._runs = 0
        after_fork.abandon_in_child(self.ort)
        if provider.ort_name not in self.ort.get_providers():
            raise GptkitError(
                f"The {provider.name} provider is installed but did not start: its device, driver "
                "or libraries are missing. Install them, or use the cpu provider."
            )
        self.inputs = {each.name for each in self.ort.get_inputs()}
        self.outputs = {each.name for each in self.ort.get_outputs()}

    def running(self) -> contextlib.AbstractContextManager[None]:
        """What every run is wrapped in, with its binding."""
        return failures(f"The {self._provider.name} provider failed")

    def run(self, binding: ort.IOBinding) -> None:
        if self._provider.device != "cpu":
            binding.synchronize_inputs()  # their copies to the device may still be under way
        self.ort.run_with_iobinding(binding)
        self._runs += 1
        if self._runs == _RUNS_BEFORE_HUGE_PAGES:
            huge_pages.collapse(self._pages)

    def node_counts(self) -> dict[str, Counter[str]]:
        """For each provider that takes a part of an unpacked graph, its nodes by operator."""
        counts: dict[str, Counter[str]] = {}
        # ONNX Runtime 1.23 cannot say.
        for part in getattr(self.ort, "get_provider_graph_assignment_info", list)():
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
