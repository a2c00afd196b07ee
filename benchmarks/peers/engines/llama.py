"""llama.cpp, through llama-cpp-python."""

from functools import cached_property
from itertools import islice
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

_BATCH_TOKENS = 512
_SEQUENCES = 16
_SEQUENCE_TOKENS = 256


class Llama:
    def __init__(self, path: str, threads: int, lookup: int = 0) -> None:
        """`lookup` is how many tokens to draft from n-grams of the context."""
        self._llama = llama_cpp.Llama(
            path,
            n_ctx=1024,
            n_batch=_BATCH_TOKENS,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,  # a quarter faster in prefill and batches, and no slower in decoding
            draft_model=LlamaPromptLookupDecoding(num_pred_tokens=lookup) if lookup else None,
            verbose=False,
        )

    def first_token(self, prompt: str) -> Any:
        ids = self._llama.tokenize(prompt.encode(), add_bos=False)
        return self._llama.detokenize(self.generate([ids], 1)[0])

    def generate(
        self, prompts: list[list[int]], count: int, temperature: float = 0, top_k: int = 1
    ) -> list[list[int]]:
        if len(prompts) > 1:
            return self._generate_batch(prompts, count)
        self._llama.reset()  # otherwise it keeps the part of the last prompt that is the same
        tokens = self._llama.generate(prompts[0], temp=temperature, top_k=top_k, top_p=1, min_p=0)
        return [list(islice(tokens, count))]

    def logits(self, ids: list[int]) -> Any:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._llama.ctx), False)
        return self._decode(self._llama.ctx, [(0, n, token, True) for n, token in enumerate(ids)])

    def _generate_batch(self, prompts: list[list[int]], count: int) -> list[list[int]]:
        """Greedy. The Python class has no batches, so this drives the C interface."""
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._batch_context), False)
        entries = [
            (row, position, token, position == len(prompt) - 1)
            for row, prompt in enumerate(prompts)
            for position, token in enumerate(prompt)
        ]
        steps = []
        for step in range(count):
            tokens = self._decode(self._batch_context, entries).argmax(-1).tolist()
            steps.append(tokens)
            entries = [
                (row, len(prompts[row]) + step, token, True) for row, token in enumerate(tokens)
            ]
        return [list(row) for row in zip(*steps, strict=True)]

    @cached_property
    def _batch_context(self) -> Any:
        settings = llama_cpp.llama_context_params.from_buffer_copy(self._llama.context_params)
        settings.n_seq_max = _SEQUENCES
        settings.n_ctx = _SEQUENCES * _SEQUENCE_TOKENS
        return llama_cpp.llama_init_from_model(self._llama.model, settings)

    @cached_property
    def _batch(self) -> Any:
        return llama_cpp.llama_batch_init(_BATCH_TOKENS, 0, 1)

    def _decode(self, context: Any, entries: list[tuple[int, int, int, bool]]) -> Any:
        """Logits [wanted, vocab], from entries of (sequence, position, token, wanted)."""
        if len(entries) > _BATCH_TOKENS:
            raise ValueError(f"A batch holds at most {_BATCH_TOKENS} tokens")
        batch = self._batch
        batch.n_tokens = len(entries)
        for n, (sequence, position, token, wanted) in enumerate(entries):
            batch.n_seq_id[n], batch.seq_id[n][0] = 1, sequence
            batch.pos[n], batch.token[n], batch.logits[n] = position, token, wanted
        if status := llama_cpp.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        shape = (sum(entry[-1] for entry in entries), self._llama.n_vocab())
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), shape)
