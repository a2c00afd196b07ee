"""The model that `gptkit.load` returns."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from gptkit.arrays import Array
from gptkit.bundle import Bundle
from gptkit.checks import check_choice, check_int
from gptkit.errors import GptkitError
from gptkit.progress import track
from gptkit.runtime import prompts as prompting
from gptkit.runtime.choice import choose
from gptkit.runtime.cores import thread_count
from gptkit.runtime.decoding import Row, decode
from gptkit.runtime.edits import Edit, check_edits
from gptkit.runtime.engine import Engine
from gptkit.runtime.options import Options
from gptkit.runtime.prompts import Prompt
from gptkit.runtime.results import Completion, Forward, Piece, Score
from gptkit.runtime.scoring import perplexity, score_windows

_LONG_TEXT = 20_000  # characters or tokens, from which scoring shows its progress
POOLINGS = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}


class Model:
    """A bundle, ready to run. A prompt is a string or a list of token ids.

    `generate`, `generate_batch` and `stream` take these keywords: max_new_tokens, temperature,
    top_k, top_p, min_p, repetition_penalty, seed, stop, ignore_eos, hidden_states and edits.
    Several threads and streams may share one model.
    """

    def __init__(
        self,
        bundle: Bundle,
        provider: str = "auto",
        threads: int | None = None,
        speculate: bool = True,
    ) -> None:
        if not isinstance(bundle, Bundle):
            raise GptkitError("To get a model, call gptkit.load.")
        self.bundle, self.config, self.tokenizer = bundle, bundle.config, bundle.tokenizer
        self.engine: Engine = choose(bundle, provider, thread_count(threads))
        self.provider = self.engine.provider.name
        self._speculate = speculate and self.provider == "cpu"

    def __repr__(self) -> str:
        source = self.bundle.manifest.source
        return f"<gptkit.Model {source!r}, {self.bundle.precision} on {self.provider}>"

    def encode(self, text: str) -> list[int]:
        """The ids of `text` as typed: no start token, no added space."""
        if not isinstance(text, str):
            raise GptkitError(f"Expected text, not {type(text).__name__}.")
        return self.tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(prompting.checked_ids(ids, self.config))

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        """The ids that `prompt` feeds the model. An empty prompt is the start token."""
        return prompting.prompt_ids(self.bundle, prompt)

    def forward(
        self,
        prompt: Prompt,
        *,
        attentions: bool = False,
        edits: Sequence[Edit] = (),
        logits: str = "all",
    ) -> Forward:
        """One pass over `prompt`. `logits` may be "last" or "none", which is faster."""
        return self.forward_batch([prompt], attentions=attentions, edits=[edits], logits=logits)[0]

    def forward_batch(
        self,
        prompts: Iterable[Prompt],
        *,
        attentions: bool = False,
        edits: Sequence[Sequence[Edit]] | None = None,
        logits: str = "all",
    ) -> list[Forward]:
        """`forward` for each prompt, with a list of edits for each."""
        config = self.config
        rows = [self.prompt_ids(prompt) for prompt in prompting.checked_prompts(prompts)]
        counts = {"all": config.n_positions, "last": 1, "none": 0}
        last = counts[check_choice("logits", logits, counts)]
        edits = [()] * len(rows) if edits is None else edits
        if not isinstance(edits, Sequence) or len(edits) != len(rows):
            raise GptkitError(f"edits must hold a list for each of the {len(rows)} prompts.")
        floats = 0
        for ids, own in zip(rows, edits, strict=True):
            check_edits(own, config, len(ids))
            floats += len(ids) * (config.n_layer + 2) * config.n_embd
            floats += min(len(ids), last) * config.vocab_size
            floats += attentions * config.n_layer * config.n_head * len(ids) ** 2
        prompting.check_result_size(floats, "The logits, states and maps")

        results = {}
        for batch in self._by_length(rows):
            chosen = [rows[n] for n in batch]
            run = self.engine.start(
                len(batch), len(chosen[-1]), [edits[n] for n in batch], attentions
            )
            step = run.feed(chosen, last, states=True)
            for at, n in enumerate(batch):
                maps = step.attentions[at] if attentions else None
                results[n] = Forward(rows[n], step.logits[at], step.states[at], maps)
        return [results[n] for n in range(len(rows))]

    def embed(
        self,
        texts: Iterable[Prompt],
        layer: int = -1,
        pooling: str = "mean",
        start_token: bool = False,
    ) -> Array:
        """[texts, width]: each text's `hidden_states[layer]`, pooled over its own tokens.

        `pooling` is "mean", "first" or "last". Position 0 has an outlying state; `start_token`
        puts the start token there and leaves it out of the pool.
        """
        layers = self.config.n_layer
        layer = check_int("layer", layer, -layers - 1, layers) % (layers + 1)
        pooled = POOLINGS[check_choice("pooling", pooling, POOLINGS)]
        start = self.prompt_ids("") if start_token else []
        rows = []
        for text in prompting.checked_prompts(texts):
            ids = self.prompt_ids(text)
            if isinstance(text, Sized) and not len(text):
                raise GptkitError("An empty text has no tokens to embed.")
            rows.append(self.prompt_ids(start + ids))
        vectors = np.empty((len(rows), self.config.n_embd), np.float32)
        for batch in self._by_length(rows):
            chosen = [rows[n] for n in batch]
            step = self.engine.start(len(batch), len(chosen[-1])).feed(chosen, 0, states=True)
            vectors[batch] = [states[layer, len(start) :][pooled].mean(0) for states in step.states]
        return vectors

    def steering_vector(self, toward: Prompt, away: Prompt, layer: int) -> Array:
        """[width]: the difference of two prompts' mean `residual_stream[layer]`, for `AddVector`.

        Each follows the start token if the model has one, since position 0 is an outlier.
        """
        check_int("The steering layer", layer, 0, self.config.n_layer)
        start = [] if self.config.bos_token_id is None else self.prompt_ids("")
        rows = [start + self.prompt_ids(prompt) for prompt in (toward, away)]
        first, second = (
            out.residual_stream[layer, len(start) :].mean(0)
            for out in self.forward_batch(rows, logits="none")
        )
        vector: Array = first - second
        return vector

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        return self._complete([prompt], options)[0]

    def generate_batch(self, prompts: Iterable[Prompt], **options: Any) -> list[Completion]:
        """Each prompt's completion is the one that it gets alone."""
        return self._complete(prompting.checked_prompts(prompts), options)

    def stream(self, prompt: Prompt, **options: Any) -> Iterator[Piece]:
        """Pieces whose texts join to that of `generate`. Bad input fails here, not on `next`."""
        chosen = Options.from_keywords(options)
        return self._pieces(self._row(prompt, chosen), chosen)

    def score(self, text: Prompt, stride: int | None = None, alternatives: int = 0) -> Score:
        """Score each token but the first, and name the `alternatives` likeliest in its place.

        A text longer than the context is read in windows `stride` apart: half of it by default.
        """
        if isinstance(text, str):
            pieces: Iterable[list[int]] = self.tokenizer.encode_chunks([text])
        else:
            text = prompting.checked_ids(text, self.config)
            pieces = [text]
        windows = score_windows(self.engine, pieces, stride, alternatives)
        parts = list(track(windows, "Scoring windows") if len(text) > _LONG_TEXT else windows)
        log_probs = np.concatenate([part.log_probs for part in parts])
        return Score(
            np.concatenate([[parts[0].previous], *(part.token_ids for part in parts)]),
            log_probs,
            np.concatenate([part.top_ids for part in parts]),
            np.concatenate([part.top_log_probs for part in parts]),
            perplexity(log_probs.sum(dtype=np.float64), len(log_probs)),
            len(log_probs),
        )

    def _by_length(self, rows: list[list[int]]) -> Iterator[list[int]]:
        """Batches of indices into `rows`, shortest first, so that little is spent on padding."""
        order = sorted(range(len(rows)), key=lambda n: len(rows[n]))
        return prompting.batches(order, lambda n: len(rows[n]), self.config)

    def _complete(self, prompts: list[Prompt], options: dict[str, Any]) -> list[Completion]:
        chosen = Options.from_keywords(options)
        rows = [self._row(prompt, chosen) for prompt in prompts]
        if chosen.hidden_states:
            token_floats = (self.config.n_layer + 2) * self.config.n_embd
            floats = token_floats * sum(row.limit for row in rows)
            prompting.check_result_size(floats, "The hidden states")
        running = [row for row in rows if chosen.hidden_states or not row.finish_reason]
        running.sort(key=lambda row: len(row.ids))
        for batch in prompting.batches(running, lambda row: row.limit, self.config):
            for _ in decode(self.engine, batch, chosen, self._speculate):
                pass
        return [row.completion() for row in rows]

    def _row(self, prompt: Prompt, options: Options) -> Row:
        ids = self.prompt_ids(prompt)
        text = prompt if isinstance(prompt, str) else self.decode(prompt)
        row = Row(text, ids, options, self.config, self.tokenizer)
        check_edits(options.edits, self.config, row.limit)
        return row

    def _pieces(self, row: Row, options: Options) -> Iterator[Piece]:
        shown = 0
        for _ in decode(self.engine, [row], options, self._speculate):
            yield from (Piece(text) for text in row.pieces[shown:] if text)
            shown = len(row.pieces)
        yield Piece("", row.completion())
