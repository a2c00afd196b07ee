"""From a provider's name to a back end. ONNX Runtime is imported only if it is to run something."""

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.runtime.backends.native import kernels, library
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
        return _with_native(bundle, threads)
    if name != AUTO:
        return _on_ort(bundle, name, threads)
    name, reason = best(bundle, threads)
    try:
        backend = _for_auto(bundle, name, threads)
    except GptkitError:
        if name in (NATIVE, CPU):
            raise
        name, reason = best(bundle, threads, again=True)  # the device has gone since the trial
        backend = _for_auto(bundle, name, threads)
    log.info("Provider: %s (%s).", name, reason)
    return backend


def best(bundle: Bundle, threads: int, again: bool = False) -> tuple[str, str]:
    """What `auto` takes, and why. A trial's outcome is remembered, unless asked for `again`."""
    if not bundle.in_integers:
        from gptkit.runtime.backends.ort import trial

        return trial.best(bundle, threads, again)
    if obstacle := _why_not_native():
        return CPU, obstacle
    return NATIVE, f"gptkit's own kernels run {bundle.precision} fastest"


def on_cpu(bundle: Bundle, threads: int, briefly: bool = False) -> Backend:
    """The fastest back end that needs no accelerator.

    One that is needed only `briefly` is quicker to start, and leaves nothing in the cache.
    """
    if _why_not_native():
        return _on_ort(bundle, CPU, threads, pack=not briefly)
    return _with_native(bundle, threads, briefly)


def _why_not_native() -> str | None:
    if not library.is_built():
        return "gptkit's own kernels were not built; `gptkit providers` says how to get them"
    try:
        library.library()
    except GptkitError as error:
        return str(error).rstrip(".")
    if not kernels.is_worth_running():
        return "gptkit's own kernels need AVX2 or ARM's dot product to be fast"
    return None


def _for_auto(bundle: Bundle, name: str, threads: int) -> Backend:
    return on_cpu(bundle, threads) if name in (NATIVE, CPU) else _on_ort(bundle, name, threads)


def _with_native(bundle: Bundle, threads: int, briefly: bool = False) -> Backend:
    """Integers on gptkit's own kernels, and floats on ONNX Runtime."""
    if bundle.in_integers:
        return NativeBackend(bundle, threads, keep=not briefly)
    backend = _on_ort(bundle, CPU, threads, pack=not briefly)
    if bundle.has_twin:
        backend.draft_model = NativeBackend(bundle, threads, twin=True, keep=not briefly)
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
