"""Read an SAE as SAELens saves it: a folder with `cfg.json` and `sae_weights.safetensors`."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gptkit.analysis.measure.sae import SAE
from gptkit.analysis.origin import ModelLike, as_model
from gptkit.base.arrays import Array
from gptkit.base.checks import check_choice, check_int, check_number
from gptkit.base.errors import GptkitError
from gptkit.export.checkpoint.safetensors_file import read_safetensors
from gptkit.export.checkpoint.source import Folder
from gptkit.export.checkpoint.tensors import LazyWeights
from gptkit.files.paths import at_home

SAELike = SAE | str | os.PathLike[str]

CONFIG, WEIGHTS = "cfg.json", "sae_weights.safetensors"
SCALER = "activation_scaler.json"  # which SAELens keeps with a checkpoint
MAX_BYTES = 8 << 30

# Each architecture's tensors that have a number for each feature.
_BY_FEATURE = {
    "standard": ("b_enc",),
    "topk": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
    "gated": ("b_gate", "b_mag", "r_mag"),
}
_NORMALISATIONS = ("none", "layer_norm", "constant_norm_rescale")
# Before this release, SAELens trained on a model that TransformerLens had processed in these ways.
_FIRST_UNPROCESSED = (3, 19, 2)
_OLD_PROCESSING = dict.fromkeys(("fold_ln", "center_writing_weights", "fold_value_biases"), True)
_IN_STREAM = re.compile(r"hook_(resid_\w+|attn_out|mlp_out|embed|pos_embed)$")
_ON_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[^/\\]*)*)/?")


def load_sae(source: SAELike, centre: bool | None = None, model: ModelLike | None = None) -> SAE:
    """Read a sparse autoencoder from a folder, or from the Hub as `owner/repository/folder`.

    `centre` says whether it was trained on states less their mean over the width. By default its
    `cfg.json` decides. `model` is the one whose activations `encode` and `decode` will get.
    """
    sae = source if isinstance(source, SAE) else _read(source)
    if centre is not None:
        sae = replace(sae, centre=centre, centre_given=True)
    return sae if model is None else sae.fitted_to(as_model(model))


def _read(source: str | os.PathLike[str]) -> SAE:
    if not isinstance(source, str | os.PathLike):
        raise GptkitError("Give an SAE's folder, or its name on the Hub, with --sae.")
    folder = Folder(_locate(os.fspath(source)), {})
    for file in (CONFIG, WEIGHTS):
        if not folder.has(file):
            raise folder.missing(file, "Give the folder of one SAE, as SAELens saves it.")
    settings = folder.json(CONFIG)
    settings |= _object(settings, "metadata")
    oldest = "hook_point" in settings
    hook = settings.get("hook_point" if oldest else "hook_name")
    if not isinstance(hook, str):
        raise GptkitError(f"{folder.path(CONFIG)} names no hook_name, so what it reads is unknown.")
    head = settings.get("hook_point_head_index" if oldest else "hook_head_index")
    architecture, k = _architecture(settings)
    tensors = _tensors(folder.path(WEIGHTS), architecture, settings)
    processing = _processing(settings)
    _check_processing(hook, processing)
    folds_value_bias = "fold_value_biases" in processing and hook.endswith(("hook_v", "hook_z"))
    normalisation = settings.get("normalize_activations") or "none"
    if normalisation in (True, "expected_average_only_in"):
        _fold_scale(tensors, folder)
        normalisation = "none"
    context = settings.get("context_size")
    return SAE(
        source=os.fspath(source),
        hook=hook,
        head=head,
        architecture=architecture,
        tensors=tensors,
        k=check_int("The SAE's k", k, 1, len(tensors["W_dec"])) if architecture == "topk" else 0,
        subtracts_bias=bool(settings.get("apply_b_dec_to_input", True)),
        normalisation=check_choice("Its normalize_activations", normalisation, _NORMALISATIONS),
        centre="center_writing_weights" in processing and bool(_IN_STREAM.search(hook)),
        centre_given=False,
        folds_value_bias=folds_value_bias,
        folds_norm="fold_ln" in processing,
        value_bias=None if folds_value_bias else 0.0,
        start_token=settings.get("prepend_bos") is not False,
        context=context if isinstance(context, int) else None,
        model_name=settings.get("model_name"),
        files=(folder.path(CONFIG).absolute(), folder.path(WEIGHTS).absolute()),
    )


def _locate(source: str) -> Path:
    path = at_home(source)
    if path.exists():
        return path if path.is_dir() else path.parent
    if not (named := _ON_HUB.fullmatch(source)):
        raise GptkitError(f"There is no folder {source}. On the Hub, give owner/repository/folder.")
    from huggingface_hub import hf_hub_download

    try:
        for file in (CONFIG, WEIGHTS):
            found = hf_hub_download(named[1], file, subfolder=named[2].lstrip("/") or None)
    except Exception as error:  # its HTTP library, and so its errors, vary by release
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise GptkitError(
            f"{source} is not a folder here, and its {file} cannot be downloaded from the Hugging "
            f"Face Hub ({cause}). Name the folder of one SAE, as owner/repository/folder."
        ) from None
    return Path(found).parent


def _object(settings: dict[str, Any], key: str) -> dict[str, Any]:
    value = settings.get(key) or {}
    if not isinstance(value, dict):
        raise GptkitError(f"The SAE's {key} must be a JSON object, not {value!r:.80}.")
    return value


def _architecture(settings: dict[str, Any]) -> tuple[str, object]:
    """Its kind, and its k. Before SAELens 6, top-k was an activation of the standard kind."""
    activation = settings.get("activation_fn_str") or settings.get("activation_fn") or "relu"
    by_top_k = check_choice("The SAE's activation", activation, ("relu", "topk")) == "topk"
    kind = "topk" if by_top_k else settings.get("architecture", "standard")
    arguments = settings | _object(settings, "activation_fn_kwargs")
    if arguments.get("signed"):
        raise GptkitError(
            "The SAE sets signed: true, so its features may be negative. gptkit has no signed "
            "top-k, and a plain one would give other features."
        )
    return check_choice("The SAE's architecture", kind, _BY_FEATURE), arguments.get("k")


def _processing(settings: dict[str, Any]) -> set[str]:
    """What TransformerLens did to the model that the SAE was trained on."""
    version = re.findall("[0-9]{1,9}", str(settings.get("sae_lens_training_version") or ""))
    is_old = tuple(map(int, version)) < _FIRST_UNPROCESSED if version else "hook_point" in settings
    defaults = _OLD_PROCESSING if is_old else {}
    options = defaults | _object(settings, "model_from_pretrained_kwargs")
    return {option for option, chosen in options.items() if chosen}


def _fold_scale(tensors: dict[str, Array], folder: Folder) -> None:
    """It was trained on activations times one factor, which neither of its own files holds."""
    if not folder.has(SCALER):
        raise GptkitError(
            "The SAE's normalize_activations is expected_average_only_in, and its scaling factor "
            "is missing. SAELens lists those of published SAEs as norm_scaling_factor. Put "
            f'{{"scaling_factor": FACTOR}} in a file {SCALER} in its folder, with 1 for FACTOR '
            "if the weights already include it."
        )
    factor = folder.json(SCALER).get("scaling_factor")
    factor = check_number(f"The scaling_factor in {folder.path(SCALER)}", factor, 1e-6, 1e6)
    tensors["W_enc"] *= factor
    tensors["W_dec"] /= factor
    tensors["b_dec"] /= factor


def _check_processing(hook: str, processing: set[str]) -> None:
    """Refuse a change to `hook` that `SAE.as_trained` does not make."""
    changes = {
        "refactor_factored_attn_matrices": "hook_(rot_)?[qkvz]$|hook_result$",
        "fold_value_biases": "hook_result$",
        "center_writing_weights": "hook_result$",
    }
    for option, hooks in changes.items():
        if option in processing and re.search(hooks, hook):
            raise GptkitError(
                f"The SAE was trained with {option}, which changes {hook}. gptkit has only the "
                "checkpoint's own values."
            )


def _tensors(path: Path, architecture: str, settings: dict[str, Any]) -> dict[str, Array]:
    stored = read_safetensors(path)
    width, size = (check_int(f"The SAE's {n}", settings.get(n), 1) for n in ("d_in", "d_sae"))
    shapes = {"W_enc": (width, size), "W_dec": (size, width), "b_dec": (width,)}
    shapes |= dict.fromkeys(_BY_FEATURE[architecture], (size,))
    scaling = [name for name in ("scaling_factor", "finetuning_scaling_factor") if name in stored]
    shapes |= dict.fromkeys(scaling, (size,))
    if (needed := 4 * sum(map(math.prod, shapes.values()))) > MAX_BYTES:
        raise GptkitError(
            f"The SAE would take {needed / 2**30:,.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB."
        )
    for name, shape in shapes.items():
        if name not in stored or stored[name].shape != shape or not stored[name].is_float:
            raise GptkitError(
                f"{path} has no {name} of {list(shape)} floats, as its {CONFIG} promises. "
                "Copy both files again."
            )
    weights = LazyWeights(stored)
    tensors = {name: weights[name] for name in shapes}
    for name in scaling:
        tensors["W_dec"] *= tensors.pop(name)[:, None]
    if architecture == "topk" and settings.get("rescale_acts_by_decoder_norm"):
        norms = np.linalg.norm(tensors["W_dec"], axis=-1)
        tensors["W_enc"] *= norms
        tensors["b_enc"] *= norms
        tensors["W_dec"] /= np.where(norms, norms, 1)[:, None]
    return tensors
