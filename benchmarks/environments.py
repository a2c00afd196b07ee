"""Python environments under `.envs/`, for packages that cannot be installed beside gptkit's own."""

import json
import os
import site
import subprocess
import sys
import venv
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
        stamp = folder / "built-from.json"
        description = json.dumps([asdict(self), sys.prefix, sys.version])
        ENVIRONMENTS.mkdir(exist_ok=True)
        with FileLock(ENVIRONMENTS / f"{self.name}.lock"):
            if not stamp.is_file() or stamp.read_text() != description:
                self._build(folder, python)
                stamp.write_text(description)
        return python

    def _build(self, folder: Path, python: Path) -> None:
        print(f"Building the environment {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=os.name != "nt")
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


# It holds transformers below 4.58.
OPTIMUM = Environment("optimum", ("optimum-onnx[onnxruntime]==0.1.0",), layered=True)
# It unpacks under the name `onnxruntime`, and so hides the ordinary package.
OPENVINO = Environment("openvino", ("onnxruntime-openvino==1.24.1",), layered=True)
