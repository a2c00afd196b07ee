"""From a provider's name to a back end."""

from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.runtime.backends.ort import providers, trial
from gptkit.runtime.backends.ort.backend import OrtBackend
from gptkit.runtime.backends.protocol import Backend


def choose(bundle: Bundle, name: str, threads: int) -> Backend:
    """The back end for the provider called `name`, or for the best that works if it is `auto`."""
    if name != "auto":
        return _start(bundle, name, threads)
    name, reason = trial.best(bundle, threads)
    try:
        backend = _start(bundle, name, threads)
    except GptkitError:  # the device has gone since the trial
        name, reason = trial.best(bundle, threads, again=True)
        backend = _start(bundle, name, threads)
    log.info("Provider: %s (%s).", name, reason)
    return backend


def _start(bundle: Bundle, name: str, threads: int) -> Backend:
    backend = OrtBackend(bundle, providers.find(name), threads)
    if not backend.on_cpu:
        backend.sessions.of(backend.step_graph)  # so that one that cannot start is refused now
    elif bundle.has_twin:
        backend.draft_model = OrtBackend(bundle, backend.provider, threads, twin=True)
    return backend
