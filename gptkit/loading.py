"""Load a model by any of its names."""

from os import PathLike

from gptkit.base.defaults import DEFAULT_MODEL, PREFIX_CACHE_MIB
from gptkit.bundle.location import qualified
from gptkit.bundle.store import files_of
from gptkit.export.first_use import open_bundle
from gptkit.files.atomic import protect
from gptkit.runtime.backends.choice import check_provider
from gptkit.runtime.cores import thread_count
from gptkit.runtime.model import Model


def load(
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    precision: str | None = None,
    provider: str = "auto",
    threads: int | None = None,
    speculate: bool = True,
    prefix_cache: float = PREFIX_CACHE_MIB,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Model:
    """Load a bundle folder, a checkpoint folder or a Hub name, exporting it first if need be.

    `precision` is by default a bundle's own, else fp32. `threads` is by default the cores that
    this process may use. `speculate=False` decodes more slowly, in less memory. `prefix_cache`
    is the MiB in which it keeps what it has read, for later prompts that begin alike. 0 keeps none.
    `revision` is a branch, tag or commit on the Hub, and `subfolder` a folder within `model`.
    """
    # Refuse what can be refused before a download.
    thread_count(threads)
    check_provider(provider)
    bundle = open_bundle(qualified(model, revision, subfolder), precision)
    protect(files_of(bundle))
    return Model(bundle, provider, threads, speculate, prefix_cache)
