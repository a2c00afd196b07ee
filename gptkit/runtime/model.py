"""The model that `gptkit.load` returns."""

import math
from collections import Counter, abc
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from gptkit.architecture import activations
from gptkit.architecture.config import Config
from gptkit.architecture.matrices import Matrices
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice, check_int, check_number
from gptkit.base.defaults import MAX_REPLY_TOKENS, PREFIX_CACHE_MIB
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log, track
from gptkit.bundle import Bundle
from gptkit.graphs.spec import always_captured
from gptkit.runtime import prompts as prompting
from gptkit.runtime.backends.choice import choose
from gptkit.runtime.backends.protocol import Backend
from gptkit.runtime.cores import thread_count
from gptkit.runtime.decoding.beams import Beam, search
from gptkit.runtime.decoding.classification import Classification, classifying, overlap
from gptkit.runtime.decoding.options import MAX_SAMPLES, Options
from gptkit.runtime.decoding.prefix_cache import PrefixCache
from gptkit.runtime.decoding.scheduler import Scheduler, like_with_like
from gptkit.runtime.decoding.sequence import Sequence
from gptkit.runtime.edits import Change, Edits, check_edits, edits_for_each, fit_edits
from gptkit.runtime.embedding import POOLINGS, embed, embedding_ids
from gptkit.runtime.forward import read_prompts
from gptkit.runtime.hooks import check_hooks
from gptkit.runtime.logits import check_finite
from gptkit.runtime.prompts import Prompt
from gptkit.runtime.results import Completion, Forward, Piece, Score
from gptkit.runtime.scoring.scorer import Scorer, perplexity, total_log_prob
from gptkit.runtime.states import unembed

_LONG_TEXT = 5000  # tokens, from which scoring shows its progress


class Model:
    """A bundle, ready to run, as `load` returns it. Several threads and streams may share one.

    A prompt is a string or a list of token ids. `**options` are the generation options, such as
    `max_new_tokens`, `temperature`, `top_k`, `seed`, `stop`, `beams`, `schema` and `edits`.
    """

    config: Config  # Its sizes, such as `n_layer`, `n_head`, `n_embd`, `n_positions`, `vocab_size`
    bundle: Bundle  # Its files: `folder`, `precision`, and `weights()`, every tensor by its name
    provider: str  # Where it runs, such as "cpu"

    def __init__(
        self,
        bundle: Bundle,
        provider: str = "auto",
        threads: int | None = None,
        speculate: bool = True,
        prefix_cache: float = PREFIX_CACHE_MIB,
    ) -> None:
        if not isinstance(bundle, Bundle):
            raise GptkitError("To get a model, call gptkit.load.")
        room = int(check_number("prefix_cache, in MiB,", prefix_cache, 0, 2**20) * 2**20)
        self._prefixes = PrefixCache(room) if room else None
        self.bundle, self.config, self.tokenizer = bundle, bundle.config, bundle.tokenizer
        self.backend: Backend = choose(bundle, provider, thread_count(threads))
        self._options = provider, threads, speculate, prefix_cache
        self.provider = self.backend.name
        self._speculate = speculate

    def __reduce__(self) -> tuple[Any, ...]:
        """A model travels as its bundle's path and its options, and opens again on arrival."""
        return type(self), (self.bundle, *self._options)

    def __repr__(self) -> str:
        source = self.bundle.manifest.source
        return f"<gptkit.Model {source!r}, {self.bundle.precision} on {self.provider}>"

    def encode(self, text: str) -> list[int]:
        """The ids of `text` as typed: with no start token."""
        if not isinstance(text, str):
            raise GptkitError(f"Expected text, not {type(text).__name__}.")
        return self.tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`."""
        return self.tokenizer.decode(prompting.checked_ids(ids, self.config))

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        """The ids that `prompt` feeds the model. An empty prompt is the start token.

        Text opens as it does in transformers, so a Llama's with one `<s>`. Ids are taken as given.
        """
        return prompting.prompt_ids(self.bundle, prompt)

    @property
    def weights(self) -> Matrices:
        """The matrices of an fp32 bundle, by head: `W_Q`, `W_O`, `W_in`, `W_U` and so on."""
        self.bundle.check_weights()
        return self._matrices

    @cached_property
    def _matrices(self) -> Matrices:
        return Matrices(self.config, self.bundle.weights())

    @property
    def activation_names(self) -> list[str]:
        """All that `capture`, `Patch` and `Hook` take, in the order in which they are computed."""
        return list(activations.features(self.config))

    def forward(
        self,
        prompt: Prompt,
        *,
        capture: str | Iterable[str] = (),
        attentions: bool = False,
        edits: Edits = (),
        logits: str = "all",
    ) -> Forward:
        """One pass over `prompt`. `logits` may be "last" or "none", which is faster.

        `capture` names the activations to keep, with `*` for anything: "blocks.*.attn.hook_z".
        `attentions` keeps every head's map. `edits` change activations on the way.
        """
        check_edits(edits)
        return self.forward_batch(
            [prompt], capture=capture, attentions=attentions, edits=edits, logits=logits
        )[0]

    def forward_batch(
        self,
        prompts: Iterable[Prompt],
        *,
        capture: str | Iterable[str] = (),
        attentions: bool = False,
        edits: Edits | abc.Sequence[Edits] | None = None,
        logits: str = "all",
    ) -> list[Forward]:
        """`forward` for each prompt. `edits` is one list for all, or holds a list for each."""
        config = self.config
        rows = [self.prompt_ids(prompt) for prompt in prompting.checked_prompts(prompts)]
        counts = {"all": config.n_positions, "last": 1, "none": 0}
        last = counts[check_choice("logits", logits, counts)]
        changes = self._changes(rows, edits)
        named = activations.matching(config, () if capture is None else capture)
        states = list(always_captured(config))
        maps = activations.in_blocks(config, activations.PATTERN) if attentions else []
        names = list(dict.fromkeys(named + states + maps))
        floats = sum(
            count * min(length, last) * config.vocab_size
            + count * sum(math.prod(activations.shape_of(config, name, length)) for name in names)
            for length, count in Counter(map(len, rows)).items()
        )
        prompting.check_result_size(floats, "The logits and activations")

        results = {}
        for n, output in read_prompts(self.backend, rows, last, names, changes):
            check_hooks(changes[n])
            found = output.activations
            for values in (found[activations.FINAL], output.logits):
                check_finite(values.min(initial=0), values.max(initial=0))
            results[n] = Forward(
                rows[n],
                output.logits,
                {name: found[name] for name in named},
                np.array([found[name] for name in states]),
                np.array([found[name] for name in maps]) if attentions else None,
            )
        return [results[n] for n in range(len(rows))]

    def gradients(
        self,
        prompt: Prompt,
        wrt: str | Iterable[str],
        *,
        answer: str | int | abc.Set[str | int],
        foil: str | int | abc.Set[str | int] | None = None,
    ) -> dict[str, Array]:
        """The gradients of `answer`'s logit after `prompt`, less `foil`'s if there is one.

        `wrt` names activations as `capture` does, and each gradient has its activation's shape.
        If either token is a set, probabilities take the place of logits. It needs an fp32 bundle.
        """
        from gptkit.runtime.gradients import gradients

        return gradients(self.bundle, self.prompt_ids(prompt), wrt, answer, foil)

    def unembed(self, states: Array) -> Array:
        """States [..., width] of the residual stream as logits [..., vocab].

        They go through the final norm and the unembedding of an fp32 bundle.
        """
        return unembed(self.bundle, states)

    def embed(
        self,
        texts: Iterable[Prompt],
        layer: int = -1,
        pooling: str = "mean",
        start_token: bool = True,
        *,
        edits: Edits | abc.Sequence[Edits] | None = None,
    ) -> Array:
        """[texts, width]: each text's `hidden_states[layer]`, pooled over its own tokens.

        `pooling` is "mean", "first" or "last". Position 0 has an outlying state, so the start token
        goes there, and is left out of the pool. A text longer than the context is read in windows.
        `edits` are as in `forward_batch`, and their positions count the start token.
        """
        check_int("layer", layer, -self.config.n_layer - 1, self.config.n_layer)
        check_choice("pooling", pooling, POOLINGS)
        texts = prompting.checked_prompts(texts)
        rows = [embedding_ids(self.bundle, text, start_token) for text in texts]
        changes = self._changes(rows, edits)
        vectors = embed(self.backend, rows, [layer], pooling, start_token, changes)[:, 0]
        check_hooks(chain.from_iterable(changes))
        check_finite(vectors.sum(dtype=np.float64))
        return vectors

    def steering_vector(self, toward: Prompt, away: Prompt, layer: int) -> Array:
        """[width]: the difference of two prompts' mean `residual_stream[layer]`, for `AddVector`.

        Each follows the start token if the model has one, since position 0 is an outlier.
        """
        check_int("The steering layer", layer, 0, self.config.n_layer)
        start = prompting.document_ids(self.bundle, [])
        # An empty prompt is the start token here too, and needs one in the mean.
        rows = [prompting.document_ids(self.bundle, prompt) for prompt in (toward, away)]
        rows = [start * 2 if ids == start else ids for ids in rows]
        first, second = (
            out.residual_stream[layer, len(start) :].mean(0)
            for out in self.forward_batch(rows, logits="none")
        )
        vector: Array = first - second
        return vector

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continue `prompt`."""
        return self._complete([self._sequence(prompt, Options.from_keywords(options))])[0]

    def generate_batch(self, prompts: Iterable[Prompt], **options: Any) -> list[Completion]:
        """Each prompt's completion is the one that it gets alone.

        `seed` may hold a number for each prompt, and `edits` a list for each.
        """
        prompts = prompting.checked_prompts(prompts)
        edits = edits_for_each(options.pop("edits", None), len(prompts))
        seeds = options.get("seed")
        if isinstance(seeds, str) or not isinstance(seeds, Iterable):
            seeded = [Options.from_keywords(options)] * len(prompts)
        else:
            shared = Options.from_keywords(options | {"seed": None})
            seeded = [shared.with_seed(seed) for seed in islice(seeds, len(prompts) + 1)]
        if len(seeded) != len(prompts):
            raise GptkitError(f"seed must be one number, or {len(prompts):,}: one for each prompt.")
        each = map(Options.with_edits, seeded, edits)
        return self._complete(list(map(self._sequence, prompts, each)))

    def generate_samples(self, prompt: Prompt, n: int, **options: Any) -> list[Completion]:
        """`n` completions from one reading of the prompt, with `seed`, `seed + 1` and so on.

        With `beams` they are the best `n`, or all that there are, the best first.
        """
        chosen = Options.from_keywords(options)
        chosen.check_samples(n)
        if chosen.beams > 1 and chosen.whole_texts is not None:
            return self._complete(self._ranked_choices(prompt, chosen, n))
        if chosen.beams > 1:
            return self._search(self._sequence(prompt, chosen))[:n]
        return self._complete(self.sequences(prompt, chosen, n))

    def stream(self, prompt: Prompt, **options: Any) -> Iterator[Piece]:
        """Pieces whose texts join to that of `generate`. Bad input fails here, not on `next`."""
        return self._pieces(self._sequence(prompt, Options.from_keywords(options)))

    def chat(
        self,
        messages: abc.Sequence[Mapping[str, Any]],
        *,
        continue_final_message: bool = False,
        enable_thinking: bool | None = None,
        **options: Any,
    ) -> Completion:
        """The assistant's reply to `messages`, such as [{"role": "user", "content": "Hi"}].

        With `continue_final_message`, it is the rest of the last message. `enable_thinking` goes to
        the template. With False, a model such as Qwen3 answers without reasoning first.
        """
        if options.get("max_new_tokens") is None:
            least = check_int("min_new_tokens", options.get("min_new_tokens") or 0, 0)
            options["max_new_tokens"] = max(MAX_REPLY_TOKENS, least)
        prompt = self.chat_prompt(messages, continue_final_message, enable_thinking)
        return self.generate(prompt, **options)

    def chat_prompt(
        self,
        messages: abc.Sequence[Mapping[str, Any]],
        continue_final_message: bool = False,
        enable_thinking: bool | None = None,
    ) -> str:
        """The prompt that the model's template makes of `messages`, for `stream` or a batch.

        A special token's name in a message stays text in it. Pass it on as it is, or add to it with
        `+`: other string operations give a plain string, which is read as if it were typed.
        """
        from gptkit.runtime.chat import render

        return render(self.bundle, messages, continue_final_message, enable_thinking)

    def classify(
        self,
        prompts: Iterable[Prompt],
        choices: Iterable[str],
        *,
        edits: Edits | abc.Sequence[Edits] | None = None,
    ) -> Array:
        """[prompts, choices]: how likely each choice is to follow each prompt. A row sums to 1.

        Choices are used as typed, so after a word begin each with a space: [" yes", " no"].
        `edits` are as in `forward_batch`.
        """
        options = classifying(choices)
        if problem := overlap(options, self.tokenizer):
            log.warning("%s", problem)
        rows = [self.prompt_ids(prompt) for prompt in prompting.checked_prompts(prompts)]
        each = map(options.with_edits, edits_for_each(edits, len(rows)))
        seqs = [Classification(*pair, self.bundle) for pair in zip(rows, each, strict=True)]
        self._run(seqs)
        found = np.array([seq.probabilities for seq in seqs])
        return found.reshape(len(seqs), len(options.whole_texts or ()))

    def score(
        self,
        text: Prompt,
        stride: int | None = None,
        alternatives: int = 0,
        *,
        edits: Edits = (),
    ) -> Score:
        """Score each token but the first, and name the `alternatives` likeliest in its place.

        A text longer than the context is read in windows `stride` apart: half of it by default.
        The positions of `edits` count through the whole text.
        """
        ids = prompting.text_ids(self.bundle, text)
        changes = fit_edits(edits, self.config, len(ids))
        windows = Scorer(self.backend, stride, alternatives).stream([ids], changes)
        parts = track(windows, "Scoring windows") if len(ids) > _LONG_TEXT else windows
        scores = np.concatenate(list(parts))
        return Score(
            np.array(ids),
            scores["log_prob"].copy(),
            scores["top_ids"].copy(),
            scores["top_log_probs"].copy(),
            perplexity(total_log_prob(scores), len(scores)),
            len(scores),
        )

    def sequences(
        self, prompt: Prompt, options: Options, n: int = 1, score_prompt: bool = False
    ) -> list[Sequence]:
        """Internal: `n` samples of a prompt, for a `scheduler`."""
        check_int("The number of samples", n, 1, MAX_SAMPLES)
        if options.beams > 1:
            raise GptkitError("Beams cannot share their steps with other prompts.")
        text, ids = self._text_and_ids(prompt, options)
        return [
            Sequence(text, ids, options.for_sample(k), self.bundle, score_prompt) for k in range(n)
        ]

    def scheduler(self, budget: int | None = None, prefill: int | None = None) -> Scheduler:
        """Internal: a decoding loop that shares this model's prefix cache."""
        return Scheduler(self.backend, self._speculate, budget, self._prefixes, prefill)

    def _changes(
        self, rows: list[list[int]], edits: Edits | abc.Sequence[Edits] | None
    ) -> list[list[Change]]:
        each = zip(edits_for_each(edits, len(rows)), rows, strict=True)
        return [fit_edits(own, self.config, len(ids)) for own, ids in each]

    def _text_and_ids(self, prompt: Prompt, options: Options) -> tuple[str, list[int]]:
        ids = prompting.prompt_ids(self.bundle, prompt, options.overflow == "slide")
        return prompt if isinstance(prompt, str) else self.decode(prompt), ids

    def _sequence(self, prompt: Prompt, options: Options) -> Sequence:
        kind = Beam if options.beams > 1 and options.whole_texts is None else Sequence
        return kind(*self._text_and_ids(prompt, options), options, self.bundle)

    def _ranked_choices(self, prompt: Prompt, options: Options, n: int) -> list[Sequence]:
        """Sequences that take the likeliest choice, the next likeliest, and so on."""
        count = min(n, len(set(options.whole_texts or ())))
        seqs = [self._sequence(prompt, options) for _ in range(count)]
        for rank, seq in enumerate(seqs):
            if seq.choices:
                seq.choices.rank = rank
        return seqs

    def _complete(self, seqs: list[Sequence]) -> list[Completion]:
        if seqs and isinstance(seqs[0], Beam):
            return [self._search(seq)[0] for seq in seqs]
        floats = sum(seq.captured.floats(seq.limit) for seq in seqs)
        prompting.check_result_size(floats, "The activations")
        self._run(seqs)
        return [seq.completion() for seq in seqs]

    def _run(self, seqs: Iterable[Sequence]) -> None:
        for _ in self.scheduler().run(like_with_like(seqs)):
            pass

    def _search(self, seq: Sequence) -> list[Completion]:
        assert isinstance(seq, Beam)
        scheduler = Scheduler(self.backend, prefixes=self._prefixes)
        return [beam.completion() for beam in search(scheduler, seq)]

    def _pieces(self, seq: Sequence) -> Iterator[Piece]:
        if isinstance(seq, Beam):  # no part of its text is sure before the end
            done = self._search(seq)[0]
            yield from (Piece(done.text), Piece("", done))
            return
        shown = 0
        for _ in self.scheduler().run([seq]):
            yield from (Piece(text) for text in seq.pieces[shown:] if text)
            shown = len(seq.pieces)
        yield Piece("", seq.completion())
