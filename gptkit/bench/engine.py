"""A model as a `Worker` drives it. The peers in benchmarks/ have the same methods."""

from typing import Any

from gptkit.base.arrays import Array
from gptkit.loading import load


class Engine:
    def __init__(self, path: str, threads: int | None, provider: str, speculate: bool) -> None:
        # A prompt is timed many times, and must be read each time.
        self._model = load(
            path, provider=provider, threads=threads, speculate=speculate, prefix_cache=0
        )

    def first_token(self, prompt: str | list[int]) -> str:
        return self._model.generate(prompt, max_new_tokens=1).text

    def generate(self, prompts: list[list[int]], count: int, **options: Any) -> list[list[int]]:
        """Exactly `count` new tokens for each prompt."""
        options |= {"max_new_tokens": count, "ignore_eos": True}
        if len(prompts) == 1:
            return [list(self._model.generate(prompts[0], **options).token_ids)]
        return [list(done.token_ids) for done in self._model.generate_batch(prompts, **options)]

    def logits(self, ids: list[int]) -> Array:
        """[tokens, vocab]"""
        return self._model.forward(ids).logits

    def version(self) -> str:
        """Of ONNX Runtime, which may differ from one environment to the next."""
        from gptkit.runtime.backends.ort import providers  # which int8 does not wait for

        return providers.ORT_VERSION
