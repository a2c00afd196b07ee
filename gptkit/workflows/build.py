"""Fill a folder with a bundle. Lower precisions are tuned and measured on the fp32 model."""

from pathlib import Path

from gptkit.export.checkpoint.model import Checkpoint
from gptkit.export.floats import fp16_tensors, fp32_tensors
from gptkit.export.writer import BundleWriter


def build_bundle(checkpoint: Checkpoint, folder: Path, precision: str, draft: bool = True) -> None:
    writer = BundleWriter(checkpoint, folder, precision)
    tensors = fp32_tensors if precision == "fp32" else fp16_tensors
    writer.write_model(tensors(checkpoint.config, checkpoint.weights))
    writer.seal()
