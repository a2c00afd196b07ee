"""Export a model to a folder of the user's choice."""

import os
from pathlib import Path

from gptkit.base.checks import check_choice
from gptkit.base.defaults import DEFAULT_MODEL, PRECISIONS
from gptkit.base.progress import log
from gptkit.bundle.location import ModelName, locate, qualified, short_name
from gptkit.export.build import build_bundle
from gptkit.export.checkpoint import read_checkpoint
from gptkit.export.staging import check_apart, staged
from gptkit.export.verify import require_transformers, verify_bundle


def export_model(
    model: ModelName = DEFAULT_MODEL,
    output: str | os.PathLike[str] | None = None,
    *,
    precision: str = "fp32",
    tokenizer: ModelName | None = None,
    verify: bool = False,
    force: bool = False,
    draft: bool = True,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Path:
    """Write `model` as a bundle in the folder `output`, whole or not at all, and return that.

    `model` is a Hub name, a checkpoint or LoRA adapter folder, nanoGPT's `ckpt.pt`, or an fp32
    bundle. `output` defaults to models/NAME, or models/NAME-PRECISION when not in fp32.
    `tokenizer` names one to use in place of the model's own. `verify` compares the bundle with
    transformers before keeping it. `force` replaces a bundle that is already there. `draft` adds
    what guesses tokens to speed up decoding: an int8 twin for fp32, else a ridge. `revision` is a
    branch, tag or commit on the Hub, and `subfolder` is where the model lies within `model`.
    """
    check_choice("precision", precision, PRECISIONS)
    location = locate(qualified(model, revision, subfolder))
    if output is None:
        output = Path(
            "models", short_name(location) + ("" if precision == "fp32" else f"-{precision}")
        )
    destination = Path(os.path.expanduser(output))  # noqa: PTH111 (Path's form raises on odd names)
    check_apart(destination, [location] if isinstance(location, Path) else [])
    if verify:
        require_transformers()
    with staged(destination, force) as folder:
        checkpoint = read_checkpoint(location, tokenizer)
        check_apart(destination, checkpoint.stamps)
        log.info("Exporting %s in %s.", checkpoint.source, precision)
        build_bundle(checkpoint, folder, precision, draft)
        if verify:
            verify_bundle(folder, checkpoint)
    return destination
