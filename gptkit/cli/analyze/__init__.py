"""`gptkit analyze`: both studies and their report, or one study by name."""

from pathlib import Path

import click

from gptkit.cli.analyze import circuits, embeddings, gradients, units, views
from gptkit.cli.analyze.shared import (
    check_output,
    corpus_option,
    log_notes,
    output_option,
    print_rows,
)
from gptkit.cli.options import model_option, threads_limit
from gptkit.cli.output import print_text

_STUDIES = [
    *(embeddings.tokens, embeddings.neighbors, embeddings.pca, embeddings.frequency),
    *(views.lens, views.attention, views.surprise),
    *(circuits.attribute, circuits.patch, circuits.circuit),
    *(units.neuron, units.features),
    *(gradients.saliency, gradients.trace),
]


@click.group("analyze", commands=_STUDIES, invoke_without_command=True)
@model_option
@output_option
@corpus_option
@threads_limit
@click.pass_context
def command(ctx: click.Context, model: str, output: Path, corpus: str | None) -> None:
    """Study a model's tokens, embeddings and layers.

    With no COMMAND, run the PCA and the frequency decomposition, and write report.html.
    """
    if ctx.invoked_subcommand:
        # An option that comes before the study's name holds for the study.
        ctx.default_map = {ctx.invoked_subcommand: ctx.params}
        return
    from gptkit.analysis import report

    check_output(output)
    whole = report(model, corpus)
    page = whole.save(output)[0]
    log_notes(whole.notes)
    for result in whole.results:
        print_text(result.title)
        print_rows(result)
        print_text("")
        log_notes(result.notes)
    print_text(f"The report is {page}")
