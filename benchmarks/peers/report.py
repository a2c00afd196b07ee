"""A run's results as Markdown."""

from benchmarks.machine import disturbance
from benchmarks.markdown import table
from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.results import Results
from benchmarks.peers.targets import Goal, check_targets
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.bench.spread import Spread

_MAIN_COLUMNS = {
    "sampled": "Sampled",
    "decode": "Greedy",
    "prefill": "Prefill",
    "batch": "Batch",
    "cold_start": "Cold start, s",
    "memory": "Peak MB",
    "memory_prefill": "With prefill, MB",
}
_DECODE_COLUMNS = {
    "hidden": "With hidden states",
    "early": "At position 16",
    "late": "At position 1,000",
    "pass": "A pass ÷ reading its weights",
    "one_thread": "One thread",
}
_EXPORT_COLUMNS = {"export": "Seconds", "size": "MB", "size_without_twin": "MB without a twin"}


def render_report(results: Results) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in results.versions.items())
    sections = {
        "Speed and memory": _figures(results, _MAIN_COLUMNS),
        "Fidelity": _fidelity(results),
        "Decoding in detail": _figures(results, _DECODE_COLUMNS),
        "Threads and memory bandwidth": _limits(results),
        "Export": _figures(results, _EXPORT_COLUMNS),
        "Targets": _targets(check_targets(results)) if results.model == DEFAULT_MODEL else "",
    }
    parts = [
        f"# {results.model}",
        f"On {results.machine}. {versions}.",
        "Speeds are in tokens a second. A figure is the median of its rounds, with the lowest and "
        "the highest in brackets.",
        *disturbance(results.busy_cores),
        *(f"## {title}\n\n{body}" for title, body in sections.items() if body),
    ]
    return "\n\n".join(parts) + "\n"


def _figures(results: Results, columns: dict[str, str]) -> str:
    return table(
        ["Engine", *columns.values()],
        (
            [contender.label, *(results.spread(figure, name) for figure in columns)]
            for name, contender in CONTENDERS.items()
        ),
    )


def _targets(targets: list[Goal]) -> str:
    rows = [
        [each.what, each.bound, each.measured, each.verdict] for each in targets if each.measured
    ]
    text = table(["Target", "Bound", "Measured", "Verdict"], rows)
    if rows and len(rows) < len(targets):
        text += f"\n\nThis run left out what {len(targets) - len(rows)} more of these need."
    return text


def _fidelity(results: Results) -> str:
    texts = next(iter(results.fidelity.values()), {})
    header = [f"{text}: {score}" for text in texts for score in ("KL", "top-1", "perplexity")]
    rows = []
    for name, by_text in results.fidelity.items():
        row = [CONTENDERS[name].label]
        for scores in by_text.values():
            # Rounding can leave an exact engine's KL a hair below zero.
            row += [
                f"{abs(scores['kl']):.4f}",
                f"{scores['top1']:.1%}",
                f"{scores['perplexity']:.1f}",
            ]
        rows.append(row)
    return table(["Engine", *header], rows)


def _limits(results: Results) -> str:
    if not results.bandwidth:
        return ""
    bandwidth = Spread.of(results.bandwidth)
    rows = []
    for name, contender in CONTENDERS.items():
        read, speed = results.spread("read_a_token", name), results.spread("sampled", name)
        limit = bandwidth.median / read.median if read else None
        share = f"{speed.median / limit:.0%}" if speed and limit else None
        gain = results.ratio("sampled", name, name, "one_thread")
        rows.append([contender.label, gain, read, limit and f"{limit:.0f}", share])
    header = ["Engine", "Gain over one thread", "MB read a token", "Limit", "Share of the limit"]
    gigabytes = Spread.of(sample / 1000 for sample in results.bandwidth)
    return f"Memory is read at {gigabytes} GB a second.\n\n{table(header, rows)}".strip()
