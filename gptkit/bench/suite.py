"""Time a model on each provider and in each precision."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gptkit.base.checks import check_choice, check_int
from gptkit.base.defaults import PRECISIONS
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bench.reference import Reference, is_sound
from gptkit.bench.spread import Spread
from gptkit.bench.worker import Worker
from gptkit.bundle import Bundle
from gptkit.bundle.location import ModelName, locate
from gptkit.bundle.manifest import is_bundle
from gptkit.export.first_use import open_bundle
from gptkit.runtime.backends.choice import NATIVE, check_provider
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.cores import MAX_THREADS

MAX_ROUNDS = 100
_SHORT_PROMPT, _LONG_PROMPT, _NEW_TOKENS = 16, 512, 64
_WARM_UP_TOKENS = 8


@dataclass(frozen=True)
class Settings:
    """Lengths left as None are the usual ones, or as much as a short context allows."""

    prompt_tokens: int | None = None
    new_tokens: int | None = None
    rounds: int = 1
    threads: int | None = None
    speculate: bool = True

    def checked(self, context: int) -> "Settings":
        """With the lengths filled in."""
        check_int("The model's context", context, 4)
        check_int("rounds", self.rounds, 1, MAX_ROUNDS)
        if self.threads is not None:
            check_int("threads", self.threads, 1, MAX_THREADS)

        def length(name: str, value: int | None, usual: int, most: int) -> int:
            return min(usual, most) if value is None else check_int(name, value, 1, most)

        room = context - _short_prompt(context)
        return replace(
            self,
            prompt_tokens=length("prompt_tokens", self.prompt_tokens, _LONG_PROMPT, context - 1),
            new_tokens=length("new_tokens", self.new_tokens, _NEW_TOKENS, room),
        )


@dataclass(frozen=True)
class Timing:
    provider: str
    precision: str | None  # None where the provider is absent
    status: str  # "ok", "wrong" or "skipped"
    reason: str | None = None
    reference: str | None = None  # the precision, on the CPU, that kl and top1 compare with
    kl: float | None = None
    top1: float | None = None
    prompt_tokens: int | None = None
    new_tokens: int | None = None
    load_seconds: Spread | None = None
    first_token_seconds: Spread | None = None
    prefill_tokens_per_second: Spread | None = None
    decode_tokens_per_second: Spread | None = None
    peak_memory_mb: Spread | None = None


def benchmark(
    model: ModelName, names: Sequence[str], precisions: Sequence[str], settings: Settings
) -> Iterator[Timing]:
    """By default, every provider, in a bundle's own precision or else in all of them."""
    for precision in precisions:
        check_choice("precision", precision, PRECISIONS)
    location = locate(model)
    base = open_bundle(model)
    settings = settings.checked(base.config.n_positions)
    given = isinstance(location, Path) and is_bundle(location)
    precisions = precisions or ([base.precision] if given else PRECISIONS)
    reference = cache(lambda: Reference(base, settings.threads))

    found: dict[str, Sequence[str]] = {}
    for name in dict.fromkeys(names or [*providers.table(), *providers.installed(), NATIVE]):
        try:
            found |= _precisions_of(name)
        except GptkitError as error:
            yield Timing(name, None, "skipped", str(error))

    for name, runs in found.items():
        for precision in dict.fromkeys(precisions):
            if precision not in runs:
                reason = f"The {name} provider runs only {' and '.join(runs)}."
                yield Timing(name, precision, "skipped", reason)
                continue
            try:
                bundle = open_bundle(model, precision)
                if name == NATIVE and not (names or bundle.in_integers or bundle.has_twin):
                    raise GptkitError("With no draft model, floats run just as they do on cpu.")
                log.info("Timing %s in %s.", name, precision)
                yield _measure(bundle, name, reference(), settings)
            except GptkitError as error:
                yield Timing(name, precision, "skipped", str(error))


def start_engine(
    bundle: Bundle, provider: str, threads: int | None, speculate: bool, python: str | None = None
) -> Worker:
    arguments = {"path": str(bundle.folder), "provider": provider}
    options = {"threads": threads, "speculate": speculate}
    return Worker("gptkit.bench.engine:Engine", arguments | options, python)


def _precisions_of(name: str) -> dict[str, Sequence[str]]:
    """Under the provider's short name. One that is not installed is refused."""
    if name == NATIVE:
        check_provider(name)
        return {name: PRECISIONS}
    provider = providers.find(name)
    return {provider.name: list(provider.forms)}


def _short_prompt(context: int) -> int:
    return min(_SHORT_PROMPT, context // 2)


def _measure(bundle: Bundle, provider: str, reference: Reference, settings: Settings) -> Timing:
    """Each round is a fresh process, so that loading and memory are sampled too."""
    assert settings.prompt_tokens and settings.new_tokens
    rounds = []
    for turn in range(settings.rounds):
        short = reference.prompt(_short_prompt(bundle.config.n_positions), turn * _SHORT_PROMPT)
        long = reference.prompt(settings.prompt_tokens)
        with start_engine(bundle, provider, settings.threads, settings.speculate) as worker:
            cold = worker.call("generate", [short], 1)
            worker.call("generate", [short], min(_WARM_UP_TOKENS, settings.new_tokens))
            worker.call("generate", [long], 1)
            first = worker.call("generate", [short], 1)
            prefill = worker.call("generate", [long], 1)
            decode = worker.call("generate", [short], settings.new_tokens)
            rounds.append(
                {
                    "load_seconds": cold.age - first.seconds,
                    "first_token_seconds": first.seconds,
                    "prefill_tokens_per_second": settings.prompt_tokens / prefill.seconds,
                    "decode_tokens_per_second": settings.new_tokens / decode.seconds,
                    "peak_memory_mb": decode.peak_memory / 1e6,
                }
            )
            if turn == 0:
                found = reference.check(worker)
    sound = is_sound(found, bundle.precision)
    return Timing(
        provider,
        bundle.precision,
        "ok" if sound else "wrong",
        None if sound else f"Its output is too far from the CPU's in {reference.precision}.",
        reference.precision,
        found.kl if math.isfinite(found.kl) else None,
        found.top1,
        settings.prompt_tokens,
        settings.new_tokens,
        **{figure: Spread.of(each[figure] for each in rounds) for figure in rounds[0]},
    )
