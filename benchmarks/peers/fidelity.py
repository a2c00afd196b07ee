"""How far each contender's next-token distributions lie from transformers' in fp32."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.peers.contenders import CONTENDERS, Contender
from benchmarks.peers.models import Models, build_of, version_of
from benchmarks.peers.texts import Texts
from gptkit.base.arrays import Array
from gptkit.base.progress import log
from gptkit.bundle import Bundle
from gptkit.bundle.manifest import write_json
from gptkit.files import cache
from gptkit.runtime.fidelity import compare
from gptkit.runtime.logits import log_softmax

Scores = dict[str, float]  # kl, top1, perplexity


def measure_fidelity(
    models: Models, contender: Contender, texts: Texts, threads: int
) -> dict[str, Scores]:
    """Scores for each text. They are kept, since they change only with the engine or its files."""
    path = models.path(contender)
    files = Bundle(path).manifest.files if contender.ours else path
    engine = (build_of(contender.family), contender.arguments)
    scores = {}
    with ExitStack() as stack:
        worker = None
        for name, windows in texts.windows.items():
            memo = models.folder / f"fidelity-{cache.key_of(files, engine, windows)}.json"
            if not memo.exists():
                log.info("Measuring the fidelity of %s on %s", contender.label, name)
                reference = np.load(_reference(models, windows, threads), mmap_mode="r")
                worker = worker or stack.enter_context(models.start(contender, threads))
                parts = [
                    _score(expected, worker.call("logits", ids).value, ids)
                    for expected, ids in zip(reference, windows, strict=True)
                ]
                kl, top1, loss = np.mean(parts, axis=0).tolist()
                write_json(memo, {"kl": kl, "top1": top1, "perplexity": float(np.exp(loss))})
            scores[name] = json.loads(memo.read_bytes())
    return scores


def _score(expected: Array, logits: Array, ids: list[int]) -> tuple[float, float, float]:
    """KL, top-1 agreement and the loss on `ids`, from two sets of logits [tokens, vocab]."""
    found = compare(expected, logits)
    losses = [-log_softmax(row)[token] for row, token in zip(logits[:-1], ids[1:], strict=True)]
    return found.kl, found.top1, float(np.mean(losses))


def _reference(models: Models, windows: list[list[int]], threads: int) -> Path:
    """A file of logits [windows, tokens, vocab]."""
    file = models.folder / f"reference-{cache.key_of(version_of('transformers'), windows)}.npy"
    if not file.exists():
        with models.start(CONTENDERS["transformers"], threads) as worker:
            rows = [worker.call("logits", ids).value for ids in windows]
        np.save(partial := file.with_suffix(".partial.npy"), rows)
        partial.rename(file)
    return file
