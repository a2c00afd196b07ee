"""The targets that gptkit sets itself for GPT-2 small on two threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.results import Results
from gptkit.bench.spread import Spread

FP32, INT8, INT4 = "gptkit-fp32", "gptkit-int8", "gptkit-int4"
PLAIN_FP32, PLAIN_INT8, PLAIN_INT4 = (f"{name}-plain" for name in (FP32, INT8, INT4))


@dataclass(frozen=True)
class Target:
    what: str
    measured: Spread | None  # None if the run left out one of its sides
    at_least: float | None = None
    at_most: float | None = None

    @property
    def bound(self) -> str:
        return f"≥ {self.at_least:g}" if self.at_most is None else f"≤ {self.at_most:g}"

    @property
    def verdict(self) -> str:
        assert self.measured
        low = self.at_least is not None and self.measured.median < self.at_least
        high = self.at_most is not None and self.measured.median > self.at_most
        return "**missed**" if low or high else "met"


def check_targets(results: Results) -> list[Target]:
    return [*_decoding(results), *_other_work(results), *_fidelity(results)]


def check_like_for_like(results: Results) -> list[Target]:
    """The decoding targets again, where neither side speculates and where both do."""
    pairs = [
        (PLAIN_INT8, "llama-q8", 1.5),
        (PLAIN_INT8, PLAIN_FP32, 3),
        (PLAIN_INT4, "llama-q4", 1.2),
        (FP32, "llama-f32-lookup", 2.2),
        (INT8, "llama-q8-lookup", 1.5),
        (INT4, "llama-q4-lookup", 1.2),
    ]
    return [_versus(results, "decode", *pair) for pair in pairs]


def _fastest_exact_peer(results: Results) -> str:
    """In greedy decoding, at its default settings."""
    speeds = {
        name: speed.median if (speed := results.spread("decode", name)) else 0
        for name, contender in CONTENDERS.items()
        if contender.exact and not contender.ours and not contender.variant
    }
    return max(speeds, key=speeds.__getitem__)


def _versus(results: Results, figure: str, ours: str, theirs: str, at_least: float) -> Target:
    work = "greedy decode" if figure == "decode" else "sampled decode"
    what = f"{work}: {CONTENDERS[ours].label} ÷ {CONTENDERS[theirs].label}"
    return Target(what, results.ratio(figure, ours, theirs), at_least)


def _decoding(results: Results) -> Iterator[Target]:
    versus = partial(_versus, results)
    exact_peer = _fastest_exact_peer(results)
    yield versus("decode", FP32, exact_peer, 2.2)
    same = results.samples.get("same_tokens", {}).get(FP32)
    share = Spread.of([sum(same) / len(same)]) if same else None
    yield Target("fp32: share of prompts with the same tokens as without speculation", share, 1)
    yield versus("sampled", FP32, exact_peer, 1.8)
    yield versus("decode", PLAIN_FP32, "transformers", 2)
    yield versus("decode", INT8, "llama-q8", 1.5)
    yield versus("decode", INT8, PLAIN_FP32, 3)
    yield versus("decode", INT4, "llama-q4", 1.2)
    for ours in (FP32, INT8):
        what = f"{CONTENDERS[ours].format} decode: with hidden states ÷ without"
        yield Target(what, results.ratio("hidden", ours, ours, "decode"), 0.9)
    late = results.ratio("late", PLAIN_FP32, PLAIN_FP32, "early")
    yield Target("fp32 decode: position 1,000 ÷ position 16", late, 0.6)


def _other_work(results: Results) -> Iterator[Target]:
    ratio = results.ratio
    yield Target("int8 prefill ÷ CTranslate2 int8", ratio("prefill", INT8, "ct2-int8"), 1)
    yield Target("int8 batch ÷ CTranslate2 int8", ratio("batch", INT8, "ct2-int8"), 1.25)
    cold = ratio("cold_start", INT8, "llama-q8")
    yield Target("int8 cold start ÷ llama.cpp Q8_0", cold, at_most=2.5)
    for figure, when in (("memory", "decoding"), ("memory_prefill", "with prefill")):
        for base, bound in (("llama-q8", 1.15), (PLAIN_FP32, 0.5)):
            what = f"int8 peak memory, {when} ÷ {CONTENDERS[base].label}"
            yield Target(what, ratio(figure, INT8, base), at_most=bound)
    yield Target("fp32 export time ÷ optimum", ratio("export", FP32, "optimum"), at_most=0.5)
    size = results.spread("size_without_twin", FP32)
    overhead = Spread.of([size.median / results.parameters_mb]) if size else None
    yield Target("fp32 bundle, less its int8 twin ÷ the parameters", overhead, at_most=1.02)


def _fidelity(results: Results) -> Iterator[Target]:
    for text, scores in results.fidelity.get(INT8, {}).items():
        yield Target(f"int8 KL on {text}", Spread.of([scores["kl"]]), at_most=0.004)
        yield Target(f"int8 top-1 agreement on {text}", Spread.of([scores["top1"]]), 0.97)
    for text, scores in results.fidelity.get(INT4, {}).items():
        yield Target(f"int4 KL on {text}", Spread.of([scores["kl"]]), at_most=0.06)
