"""The timed work. Each kind gives one figure for one contender in one round."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.peers.contenders import Contender
from benchmarks.peers.texts import PROMPT_TOKENS, PROMPTS, Texts
from gptkit.base.errors import GptkitError
from gptkit.bench.worker import Worker

DECODE_TOKENS = 128
PREFILL_TOKENS = 512
BATCH_TOKENS = 32
LATE_POSITION, LATE_TOKENS = 1000, 24


@dataclass(frozen=True)
class Trial:
    """One contender's turn."""

    worker: Worker  # loaded and warm
    start: Callable[[], Worker]  # a fresh one
    texts: Texts
    turn: int
    most_tokens: int = DECODE_TOKENS  # fewer in a warm-up

    def generate(self, prompts: list[list[int]], count: int, **options: Any) -> tuple[float, Any]:
        """New tokens a second, and the tokens."""
        count = min(count, self.most_tokens)
        reply = self.worker.call("generate", prompts, count, **options)
        if [len(row) for row in reply.value] != [count] * len(prompts):
            raise GptkitError(f"An engine did not give the {count} tokens that it was asked for.")
        return count * len(prompts) / reply.seconds, reply.value


Outcome = tuple[float, Any]  # the figure, and any tokens


def decode(trial: Trial, **options: Any) -> Outcome:
    return trial.generate([trial.texts.prompt(trial.turn)], DECODE_TOKENS, **options)


def sample(trial: Trial, **options: Any) -> Outcome:
    return decode(trial, temperature=0.8, top_k=40, **options)


def prefill(trial: Trial) -> Outcome:
    calls_a_second, _ = trial.generate([trial.texts.long[:PREFILL_TOKENS]], 1)
    return PREFILL_TOKENS * calls_a_second, None


def batch(trial: Trial) -> Outcome:
    return trial.generate(trial.texts.prompts, BATCH_TOKENS)


def decode_at(position: int, trial: Trial) -> Outcome:
    return 1 / trial.worker.call(
        "step_seconds", trial.texts.long[:position], LATE_TOKENS
    ).value, None


def pass_over_read(trial: Trial) -> Outcome:
    passing, reading = trial.worker.call("pass_seconds", trial.texts.prompt(0), LATE_TOKENS).value
    return passing / reading, None


def cold_start(trial: Trial) -> Outcome:
    with trial.start() as worker:
        return worker.call("first_token", PROMPTS[0]).age, None


@dataclass(frozen=True)
class Workload:
    group: str  # its name on the command line
    measure: Callable[[Trial], Outcome]
    takes: Callable[[Contender], bool]
    varied: bool = False  # it depends on the prompt, so it runs in every round
    one_thread: bool = False


def _is_default(contender: Contender) -> bool:
    return not contender.variant


def _is_our_plain(contender: Contender) -> bool:
    return contender.ours and bool(contender.variant)


def _is_distinct(contender: Contender) -> bool:
    """Outside decoding, a variant differs only if it leaves out the fp32 bundle's twin."""
    return _is_default(contender) or (contender.ours and contender.exact)


def _scales(contender: Contender) -> bool:
    return _is_our_plain(contender) or (contender.format == "Q8_0" and _is_default(contender))


WORKS = {
    "sampled": Workload("sampled", sample, lambda _: True, varied=True),
    "decode": Workload("decode", decode, lambda _: True, varied=True),
    "hidden": Workload(
        "hidden",
        partial(sample, hidden_states=True),
        lambda contender: contender.ours and _is_default(contender),
        varied=True,
    ),
    "one_thread": Workload("threads", sample, _scales, one_thread=True),
    "prefill": Workload("prefill", prefill, _is_distinct),
    "batch": Workload("batch", batch, _is_default),
    "early": Workload("position", partial(decode_at, PROMPT_TOKENS), _is_our_plain),
    "late": Workload("position", partial(decode_at, LATE_POSITION), _is_our_plain),
    "pass": Workload("pass", pass_over_read, _is_our_plain),
    "cold_start": Workload("cold", cold_start, _is_distinct),
}
