"""From a provider's name to a back end. ONNX Runtime is imported only if it is to run something."""

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.runtime.backends.native import library
from gptkit.runtime.backends.native.backend import NativeBackend
from gptkit.runtime.backends.protocol import Backend

AUTO, NATIVE, CPU = "auto", "native", "cpu"


def check_provider(name: str) -> None:
    """Refuse one that is not installed."""
    if name == NATIVE:
        library.library()
    elif name != AUTO:
        from gptkit.runtime.backends.ort import providers

        providers.find(name)


def choose(bundle: Bundle, name: str, threads: int) -> Backend:
    """The back end for the provider called `name`, or for the best that works if it is `auto`."""
    if name == NATIVE:
        library.library()
        return on_cpu(bundle, threads)
    if name != AUTO:
        return _on_ort(bundle, name, threads)
    name, reason = best(bundle, threads)
    if name not in (NATIVE, CPU):
        try:
            backend = _on_ort(bundle, name, threads)
        except GptkitError:  # the device has gone since the trial
            name, reason = best(bundle, threads, again=True)
        else:
            log.info("Provider: %s (%s).", name, reason)
            return backend
    log.info("Provider: %s (%s).", name, reason)
    return on_cpu(bundle, threads) if name in (NATIVE, CPU) else _on_ort(bundle, name, threads)


def best(bundle: Bundle, threads: int, again: bool = False) -> tuple[str, str]:
    """What `auto` takes, and why. A trial's outcome is remembered, unless asked for `again`."""
    if not bundle.in_integers:
        from gptkit.runtime.backends.ort import trial

        return trial.best(bundle, threads, again)
    if library.is_built():
        return NATIVE, f"gptkit's own kernels run {bundle.precision} fastest"
    return CPU, "gptkit's own kernels were not built; `gptkit providers` says how to get them"


def on_cpu(bundle: Bundle, threads: int, pack: bool = True) -> Backend:
    """Integers on gptkit's own kernels, if they were built, and the rest on ONNX Runtime.

    Without `pack`, ONNX Runtime reads the weights from their file: slower to run, quicker to load.
    """
    if bundle.in_integers and library.is_built():
        return NativeBackend(bundle, threads)
    backend = _on_ort(bundle, CPU, threads, pack)
    if bundle.has_twin and library.is_built():
        backend.draft_model = NativeBackend(bundle, threads, twin=True)
    return backend


def _on_ort(bundle: Bundle, name: str, threads: int, pack: bool = True) -> Backend:
    from gptkit.runtime.backends.ort import providers
    from gptkit.runtime.backends.ort.backend import OrtBackend

    backend = OrtBackend(bundle, providers.find(name), threads, pack)
    if not backend.on_cpu:
        backend.sessions.of(backend.step_graph)  # so that one that cannot start is refused now
    elif bundle.has_twin:
        backend.draft_model = OrtBackend(bundle, backend.provider, threads, pack, twin=True)
    return backend
