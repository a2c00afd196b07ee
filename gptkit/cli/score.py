"""`gptkit score`"""

import sys

import click

from gptkit.cli import options as shared
from gptkit.cli.output import print_json, print_text


@click.command("score")
@click.argument("file", required=False)
@shared.model_option
@click.option("--stride", type=int, help="Tokens between windows. By default half the context.")
@shared.precision_option
@shared.provider_option
@shared.threads_option
@shared.json_option
def command(
    file: str | None,
    model: str,
    stride: int | None,
    precision: str | None,
    provider: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Measure the perplexity of FILE, or of standard input, whatever its length.

    The first token has nothing before it, so it is not scored or counted.

    \b
    Examples:
      gptkit score essay.txt
      echo "The cat sat on the mat." | gptkit score --json
    """
    from itertools import chain

    from gptkit.progress import track
    from gptkit.runtime.scoring import perplexity, score_windows
    from gptkit.textfile import read_chunks
    from gptkit.workflows.load import load

    if file is None and sys.stdin.isatty():
        raise click.UsageError("Give a FILE, or pipe text to standard input.")
    chunks = read_chunks(file or "-")
    first = next(chunks, "")  # a wrong file fails before any download
    loaded = load(model, precision=precision, provider=provider, threads=threads)

    total, count = 0.0, 0
    pieces = loaded.tokenizer.encode_chunks(chain([first], chunks))
    for window in track(score_windows(loaded.engine, pieces, stride), "Scoring windows"):
        total += float(window.log_probs.sum(dtype=float))
        count += len(window.log_probs)
    result = perplexity(total, count)
    if as_json:
        print_json({"perplexity": result, "n_tokens": count, "first_token_scored": False})
    else:
        print_text(f"Perplexity {result:.3f} over {count:,} tokens (all but the first).")
