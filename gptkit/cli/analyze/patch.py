"""`gptkit analyze patch`"""

from pathlib import Path

import click

from gptkit.cli.analyze.shared import show, study_options


@click.command()
@click.argument("clean")
@click.argument("corrupted")
@click.option("--answer", metavar="TOKEN", help="By default the likeliest token after CLEAN.")
@click.option("--foil", metavar="TOKEN", help="By default the likeliest token after CORRUPTED.")
@study_options
def command(
    clean: str,
    corrupted: str,
    answer: str | None,
    foil: str | None,
    model: str,
    output: Path,
    as_json: bool,
) -> None:
    """Patch each state of CLEAN into CORRUPTED, to find those that carry the answer.

    The two prompts must have as many tokens.

    \b
    Example:
      gptkit analyze patch --answer " Mary" --foil " John" \\
        "When John and Mary went to the shops, John gave the bag to" \\
        "When John and Mary went to the shops, Mary gave the bag to"
    """
    from gptkit.analysis import patch

    show(patch(clean, corrupted, model, answer=answer, foil=foil), output, as_json)
