"""One checkpoint in each contender's format. Conversions are kept under `.envs/models/`."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.environments import ENVIRONMENTS, OPTIMUM, ROOT
from benchmarks.peers.contenders import CTRANSLATE2, FAMILIES, LLAMA_CPP, Contender
from gptkit.base.errors import GptkitError
from gptkit.base.progress import log
from gptkit.bench.worker import Worker
from gptkit.bundle import Bundle
from gptkit.bundle.location import HubName
from gptkit.export.checkpoint.hub import Repository

_CHECKPOINT_FILES = [
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
]
_CTRANSLATE2_CONVERTER = replace(CTRANSLATE2, name="ctranslate2-converter", layered=True)


class Models:
    def __init__(self, name: str, bundles: Iterable[Path] = ()) -> None:
        """`name` is on the Hub. `bundles` stand in for gptkit's exports of their precisions."""
        source = Repository(HubName(name))
        files = [source.path(file) for file in _CHECKPOINT_FILES if source.has(file)]
        self.checkpoint = files[0].parent
        revision = self.checkpoint.name[:8]
        self.folder = ENVIRONMENTS / "models" / f"{name.rpartition('/')[2]}-{revision}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._bundles = {bundle.precision: bundle.folder for bundle in map(Bundle, bundles)}

    def start(self, contender: Contender, threads: int) -> Worker:
        return contender.start(self.path(contender), threads, FAMILIES[contender.family].python())

    def path(self, contender: Contender) -> Path:
        if contender.family == "transformers":
            return self.checkpoint
        if contender.ours and contender.format in self._bundles:
            return self._bundles[contender.format]
        stem = f"{contender.family}-{contender.format}-"
        path = self.folder / (stem + build_of(contender.family))
        if not path.exists():
            for stale in self.folder.glob(f"{stem}*"):
                shutil.rmtree(stale)
            log.info("Converting to %s %s", contender.family, contender.format)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                made = Path(scratch, "made")
                made.mkdir()
                run(self.conversion(contender, made / "model"))
                made.rename(path)
        return path / "model"

    def conversion(self, contender: Contender, target: Path) -> list[str | Path]:
        """The command that writes the checkpoint at `target`."""
        source, kind = self.checkpoint, contender.format
        match contender.family:
            case "gptkit":
                options = ["--precision", kind, "-o", str(target)]
                return [sys.executable, "-m", "gptkit", "export", source, *options]
            case "optimum":
                tool = ["-m", "optimum.commands.optimum_cli", "export", "onnx"]
                options = ["--task", "text-generation-with-past"]
                return [OPTIMUM.python(), *tool, "--model", source, *options, target]
            case "CTranslate2":
                tool = ["-m", "ctranslate2.converters.transformers"]
                options = ["--quantization", kind, "--copy_files", "tokenizer.json"]
                python = _CTRANSLATE2_CONVERTER.python()
                return [python, *tool, "--model", source, "--output_dir", target, *options]
            case _:
                return [LLAMA_CPP.python(), "-m", "benchmarks.peers.to_gguf", source, target, kind]


def run(command: list[str | Path]) -> str:
    """The command's output. Converters are talkative, so the rest is shown only on failure."""
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise GptkitError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()


@cache
def version_of(family: str) -> str:
    code = f"import importlib.metadata as m; print(m.version({FAMILIES[family].package!r}))"
    return run([FAMILIES[family].python(), "-c", code])


@cache
def build_of(family: str) -> str:
    """Changes when the family's results may: a peer's version, or a digest of gptkit's source."""
    if family != "gptkit":
        return version_of(family)
    digest = hashlib.sha256()
    sources = (file for file in (ROOT / "gptkit").rglob("*") if file.suffix in (".py", ".c", ".h"))
    for file in sorted(sources):
        if {"analysis", "bench", "cli"}.isdisjoint(file.relative_to(ROOT).parts):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:8]
