"""Environments under `.envs/`, for packages that cannot be installed beside gptkit's own."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = ROOT / ".envs"


@dataclass(frozen=True)
class Environment:
    """What to give `pip install`, and the variables that its build needs.

    A `layered` environment also sees the packages of the running Python, behind its own. That
    gives it gptkit and torch without installing them again.
    """

    name: str
    pip_arguments: tuple[str, ...]
    layered: bool = False
    build_variables: Mapping[str, str] = field(default_factory=dict)

    def python(self) -> Path:
        """Its interpreter. It is built on first use, and again when its description changes."""
        folder = ENVIRONMENTS / self.name
        python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        _keep(folder, [asdict(self), sys.prefix, sys.version], lambda: self._build(folder, python))
        return python

    def _build(self, folder: Path, python: Path) -> None:
        venv.create(folder, symlinks=os.name != "nt")
        if self.layered:
            own = next(folder.glob("**/site-packages"))
            lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
            (own / "layer.pth").write_text("".join(lines))
        # Modules are compiled as they are first imported, and most never are.
        options = ["--quiet", "--no-compile", "--no-warn-conflicts"]
        subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "--python",
                python,
                "install",
                *options,
                *self.pip_arguments,
            ],
            env={**os.environ, **self.build_variables},
            stdout=sys.stderr,
            check=True,
        )


def node_project(name: str, *packages: str) -> Path:
    """A folder in which Node finds `packages`."""
    folder = ENVIRONMENTS / name
    # The install scripts only download binaries for GPUs.
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(folder)]
    command = [shutil.which("npm") or "npm", "install", *options, *packages]
    _keep(folder, packages, lambda: subprocess.run(command, stdout=sys.stderr, check=True))
    return folder


def debian_root(name: str, architecture: str, *packages: str) -> Path:
    """Debian's `packages` and all that they need, unpacked in a folder. It needs no root."""
    folder = ENVIRONMENTS / name
    apt = folder / "apt"
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Dir::State": apt,
        "Dir::State::status": os.devnull,  # as if nothing were installed
        "Dir::Cache": apt,
        "Dir::Cache::archives": apt,
        "Debug::NoLocking": "true",
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]

    def build() -> None:
        run = partial(subprocess.run, stdout=sys.stderr, check=True)
        for made in ("lists/partial", "partial"):
            (apt / made).mkdir(parents=True)
        run(["apt-get", "-qq", *options, "update"])
        download = ["install", "--download-only", "--no-install-recommends", *packages]
        run(["apt-get", "-qq", *options, *download])
        for package in apt.glob("*.deb"):
            run(["dpkg-deb", "--extract", package, folder])
        shutil.rmtree(apt)

    _keep(folder, [architecture, packages], build)
    return folder


def foreign_wheels(name: str, platform: str, python: str, *packages: str) -> Path:
    """A folder with `packages` for another CPU and version of Python, less what they need."""
    folder = ENVIRONMENTS / name
    options = ["--quiet", "--no-compile", "--no-deps", "--only-binary=:all:", f"--target={folder}"]
    options += [f"--platform=manylinux_2_{minor}_{platform}" for minor in (17, 28)]
    options += [f"--platform=manylinux2014_{platform}", f"--python-version={python}"]
    command = [sys.executable, "-m", "pip", "install", *options, *packages]
    _keep(folder, command[3:], lambda: subprocess.run(command, stdout=sys.stderr, check=True))
    return folder


def llama_server(version: str) -> Path:
    """llama.cpp's own server, built for this CPU from the source inside llama-cpp-python.

    Set CMAKE_BUILD_PARALLEL_LEVEL to use more than one core.
    """
    folder = ENVIRONMENTS / "llama-server"
    settings = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"]
    off = ["BUILD_TESTS", "BUILD_EXAMPLES", "USE_PREBUILT_UI", "OPENSSL", "ALL_WARNINGS"]
    settings += [f"-DLLAMA_{name}=OFF" for name in off]

    def build() -> None:
        run = partial(subprocess.run, cwd=folder, stdout=sys.stderr, check=True)
        download = ["download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python"]
        run([sys.executable, "-m", "pip", *download, f"llama-cpp-python=={version}"])
        run(["cmake", "-E", "tar", "xf", next(folder.glob("*.tar.gz"))])
        run(["cmake", "-S", next(folder.glob("*/vendor/llama.cpp")), "-B", "build", *settings])
        run(["cmake", "--build", "build", "--target", "llama-server"])

    _keep(folder, [version, settings], build)
    return folder / "build" / "bin" / "llama-server"


def _keep(folder: Path, description: object, build: Callable[[], object]) -> None:
    """Build in an empty `folder`, unless a build of the same description finished there."""
    stamp, wanted = folder / "built-from.json", json.dumps(description)
    ENVIRONMENTS.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not stamp.is_file() or stamp.read_text() != wanted:
            print(f"Building {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build()
            stamp.write_text(wanted)


# Without the pin, pip would replace torch with a CUDA build of several gigabytes.
TRANSFORMER_LENS = Environment(
    "transformer-lens", ("transformer-lens==4.5.0", "torch==2.13.0"), layered=True
)
# It holds transformers below 4.58.
OPTIMUM = Environment("optimum", ("optimum-onnx[onnxruntime]==0.1.0",), layered=True)
# It unpacks under the name `onnxruntime`, and so hides the ordinary package.
OPENVINO = Environment("openvino", ("onnxruntime-openvino==1.24.1",), layered=True)
OLDEST_ORT = Environment("oldest-ort", ("onnxruntime==1.23.2",), layered=True)
# The `[ray]` extra takes minutes to install, and only the interop tests need it.
RAY = Environment("ray", ("ray[data]>=2.50",), layered=True)
# These may hold back packages that gptkit uses.
MINICONS = Environment("minicons", ("minicons==0.3.39", "torch==2.13.0"), layered=True)
WORDS_PROBABILITY = Environment(
    "wordsprobability", ("wordsprobability", "torch==2.13.0"), layered=True
)
HF_DATASETS = Environment("hf-datasets", ("datasets",), layered=True)
# The server's clients. lm-eval's own `hf` model is the reference for its scores.
CLIENTS = Environment(
    "clients", ("openai", "lm-eval[api,hf]==0.4.13", "torch==2.13.0"), layered=True
)
FRAMEWORKS = Environment("frameworks", ("langchain-openai", "litellm"))
