"""CTranslate2."""

from typing import Any

import ctranslate2
import numpy as np
import tokenizers


class CTranslate2:
    def __init__(self, path: str, threads: int) -> None:
        self._generator = ctranslate2.Generator(path, intra_threads=threads)
        self._tokenizer = tokenizers.Tokenizer.from_file(f"{path}/tokenizer.json")

    def first_token(self, prompt: str) -> Any:
        return self._tokenizer.decode(self.generate([self._tokenizer.encode(prompt).ids], 1)[0])

    def generate(
        self, prompts: list[list[int]], count: int, temperature: float = 1, top_k: int = 1
    ) -> list[list[int]]:
        results = self._generator.generate_batch(
            [[self._tokenizer.id_to_token(token) for token in prompt] for prompt in prompts],
            include_prompt_in_result=False,  # otherwise it reads the prompt a token at a time
            max_length=count,
            end_token=[],
            sampling_temperature=temperature,
            sampling_topk=top_k,
        )
        return [result.sequences_ids[0] for result in results]

    def logits(self, ids: list[int]) -> Any:
        return np.array(self._generator.forward_batch([ids]))[0]
