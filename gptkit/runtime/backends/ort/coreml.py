"""The folders in which CoreML keeps its compiled models.

ONNX Runtime takes whatever it finds there for finished and current, and never clears it up.
"""

import contextlib
import hashlib
import platform
import shutil
from collections.abc import Iterator

import onnxruntime as ort

from gptkit.bundle import Bundle
from gptkit.bundle.store import locked
from gptkit.files import cache
from gptkit.files.atomic import write_file


@contextlib.contextmanager
def compiled_copy(bundle: Bundle, model: bytes) -> Iterator[dict[str, str]]:
    """The option that names a graph's own folder. Its session starts within the block.

    The folder is trusted only if the last such block ended well.
    """
    graph = hashlib.sha256(model).hexdigest()
    key = cache.key_of(bundle.digest, graph, ort.__version__, platform.platform())
    folder = cache.home() / cache.COREML / key
    whole = folder / "whole"
    with locked(folder):
        if not whole.exists() and folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)
        whole.unlink(missing_ok=True)
        yield {"ModelCacheDirectory": str(folder)}
        write_file(whole, b"")
