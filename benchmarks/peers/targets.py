"""The targets that gptkit sets itself for GPT-2 small on two threads."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.results import Results
from gptkit.bench.spread import Spread

FP32, INT8, INT4 = "gptkit-fp32", "gptkit-int8", "gptkit-int4"
PLAIN_FP32, PLAIN_INT8 = f"{FP32}-plain", f"{INT8}-plain"


@dataclass(frozen=True)
class Goal:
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


def check_targets(results: Results) -> list[Goal]:
    return [*_decoding(results), *_other_work(results), *_fidelity(results)]


def _decoding(results: Results) -> Iterator[Goal]:
    for ours, theirs, bound in (
        (INT8, "llama-q8", 2.5),
        (PLAIN_INT8, "llama-q8", 1.8),
        (FP32, "llama-f32", 2.8),
        (INT4, "llama-q4", 1.6),
    ):
        what = f"sampled: {CONTENDERS[ours].label} ÷ {CONTENDERS[theirs].label}"
        yield Goal(what, results.ratio("sampled", ours, theirs), bound)
    same = results.samples.get("same_tokens", {}).get(FP32)
    share = Spread.of([sum(same) / len(same)]) if same else None
    yield Goal("fp32: share of prompts with the same tokens as without speculation", share, 1)
    for ours in (FP32, INT8):
        what = f"sampled {CONTENDERS[ours].format}: with hidden states ÷ without"
        yield Goal(what, results.ratio("hidden", ours, ours, "sampled"), 0.9)
    for ours, bound in ((PLAIN_FP32, 0.6), (PLAIN_INT8, 0.8)):
        what = f"{CONTENDERS[ours].format}: position 1,000 ÷ position 16"
        yield Goal(what, results.ratio("late", ours, ours, "early"), bound)
    yield Goal("int8: a pass ÷ reading its weights", results.spread("pass", PLAIN_INT8), None, 1.15)


def _other_work(results: Results) -> Iterator[Goal]:
    ratio = results.ratio
    yield Goal("int8 prefill ÷ CTranslate2 int8", ratio("prefill", INT8, "ct2-int8"), 1.3)
    yield Goal("int8 batch ÷ CTranslate2 int8", ratio("batch", INT8, "ct2-int8"), 1.6)
    cold = ratio("cold_start", INT8, "llama-q8")
    yield Goal("int8 cold start ÷ llama.cpp Q8_0", cold, at_most=1)
    memory = ratio("memory", INT8, "llama-q8")
    yield Goal("int8 peak memory, decoding ÷ llama.cpp Q8_0", memory, at_most=0.9)
    yield Goal("fp32 export time ÷ optimum", ratio("export", FP32, "optimum"), at_most=0.5)
    size = results.spread("size_without_twin", FP32)
    overhead = Spread.of([size.median / results.parameters_mb]) if size else None
    yield Goal("fp32 bundle, less its int8 twin ÷ the parameters", overhead, at_most=1.02)


def _fidelity(results: Results) -> Iterator[Goal]:
    for text, scores in results.fidelity.get(INT8, {}).items():
        yield Goal(f"int8 KL on {text}", Spread.of([scores["kl"]]), at_most=0.004)
        yield Goal(f"int8 top-1 agreement on {text}", Spread.of([scores["top1"]]), 0.97)
    for text, scores in results.fidelity.get(INT4, {}).items():
        yield Goal(f"int4 KL on {text}", Spread.of([scores["kl"]]), at_most=0.06)
