"""`gptkit export`"""

import shlex

import click

from gptkit.base.defaults import DEFAULT_MODEL, PRECISIONS
from gptkit.base.errors import GptkitError
from gptkit.cli.options import hub_options, threads_limit, within_hub
from gptkit.cli.output import print_text


@click.command("export")
@click.argument("model", default=DEFAULT_MODEL, callback=within_hub)
@hub_options
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    help="The bundle's folder. By default models/NAME, or models/NAME-PRECISION when not fp32.",
)
@click.option("--precision", type=click.Choice(PRECISIONS), default="fp32", show_default=True)
@click.option(
    "--tokenizer",
    metavar="NAME",
    help="A folder, file or Hub model whose tokenizer to use, for a checkpoint that has none.",
)
@click.option("--verify", is_flag=True, help="Keep the bundle only if it agrees with transformers.")
@click.option("--force", is_flag=True, help="Replace a bundle that is already in DIR.")
@click.option(
    "--no-draft",
    is_flag=True,
    help="Export sooner, without the drafters that speed up decoding.",
)
@threads_limit
def command(
    model: str,
    output: str | None,
    precision: str,
    tokenizer: str | None,
    verify: bool,
    force: bool,
    no_draft: bool,
) -> None:
    """Write a GPT-2, GPT-Neo, GPT-NeoX (Pythia), Llama or Qwen model as a bundle of ONNX graphs.

    MODEL is a Hub name (by default openai-community/gpt2), a checkpoint or LoRA adapter folder,
    nanoGPT's ckpt.pt, or an fp32 bundle.

    \b
    Examples:
      gptkit export
      gptkit export distilgpt2 --precision int8
      gptkit export EleutherAI/pythia-70m --revision step1000
      gptkit export runs/checkpoint-500 --tokenizer gpt2 -o models/mine --verify
    """
    from gptkit.bundle import Bundle
    from gptkit.export.api import export_model

    folder = export_model(
        model,
        output,
        precision=precision,
        tokenizer=tokenizer,
        verify=verify,
        force=force,
        draft=not no_draft,
    )
    bundle = Bundle(folder)
    if verify:
        from gptkit.export.verify import recorded

        print_text(recorded(bundle).describe(), end="\n\n")
    config = bundle.config
    print_text(
        f"Wrote {folder}: {bundle.manifest.source} in {precision}, {config.n_layer} layers of "
        f"width {config.n_embd}, {bundle.size / 1e6:,.1f} MB."
    )
    try:
        prompt = bundle.tokenizer.encode("The")
    except GptkitError:  # a character model of, say, DNA
        prompt = [0]
    following = ["gptkit", "generate", bundle.tokenizer.decode(prompt), "-m", str(folder)]
    print_text(f"Next: {shlex.join(following)}")
