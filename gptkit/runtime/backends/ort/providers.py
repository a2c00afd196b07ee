"""What each execution provider gets: its graph, its options and the place of its cache."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass

import onnxruntime as ort

from gptkit.base.errors import GptkitError
from gptkit.bundle import Bundle
from gptkit.graphs.spec import Form, plain_form
from gptkit.runtime.backends.ort.coreml import compiled_copy

ORT_VERSION: str = ort.__version__
ORT_RELEASE = tuple(map(int, ORT_VERSION.split(".")[:2]))

_SUFFIX = "ExecutionProvider"
_REPLACE = "pip uninstall -y onnxruntime && pip install"
_FOR_CUDA = '"onnxruntime-gpu[cuda,cudnn]"'  # without the extras, CUDA's libraries are missing
_OLDEST_FOR_COREML = (1, 29)  # before it, weights in a file of their own can crash the process
_OLDEST_FOR_SLIDING = (1, 24)  # before it, the fused attention's window is one token too wide
_ATTENTION_KERNELS = 1 | 2 | 16  # flash, efficient, plain: cuDNN's would plan anew for each length

Options = dict[str, str]


@dataclass(frozen=True)
class Provider:
    """One row of the table."""

    ort_name: str
    forms: dict[str, Form]  # by precision
    install: str = "install a build of ONNX Runtime that has it"
    prepare: Callable[[int], Options] = lambda threads: {}
    # Surrounds the start of a graph's session, and gives the options for that graph alone.
    starting: Callable[[Bundle, bytes], contextlib.AbstractContextManager[Options]] = (
        lambda bundle, model: contextlib.nullcontext({})
    )
    device: str = "cpu"  # where the cache stays between steps
    optimise: bool = True  # whether ONNX Runtime rewrites the graph first
    disabled_optimizers: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return _short(self.ort_name)

    def form(self, bundle: Bundle) -> Form:
        """The form of graph for `bundle` that suits this provider."""
        if bundle.precision not in self.forms:
            raise GptkitError(
                f"The {self.name} provider runs {' and '.join(self.forms)}, not "
                f"{bundle.precision}. Choose one of those, or the cpu provider."
            )
        form, config = self.forms[bundle.precision], bundle.config
        if form is not Form.FUSED:
            return form
        if ORT_RELEASE < _OLDEST_FOR_SLIDING and any(map(config.window, range(config.n_layer))):
            return Form.PORTABLE
        return plain_form(config)


def table() -> dict[str, Provider]:
    """The providers that gptkit knows. Any other gets the portable graph."""
    rows = [
        Provider(
            "CUDA" + _SUFFIX,
            # Its GroupQueryAttention has no fp32 kernel, and would fall to the CPU.
            {"fp32": Form.PORTABLE, "fp16": Form.FUSED},
            install=f"{_REPLACE} {_FOR_CUDA}",
            prepare=_prepare_cuda,
            device="cuda",
            # The fused kernel sums squares in fp16, which GPT-2's activations overflow.
            disabled_optimizers=("SkipLayerNormFusion", "EmbedLayerNormFusion"),
        ),
        Provider(
            "CoreML" + _SUFFIX,
            {"fp32": Form.STATIC},
            install="use macOS 14 or later on Apple silicon, where onnxruntime includes it",
            prepare=_prepare_coreml,
            starting=compiled_copy,
            # The first takes many gigabytes to compile; the rest make operators that CoreML lacks.
            disabled_optimizers=("MatMulAddFusion", "MatMulScaleFusion", "MatmulTransposeFusion"),
        ),
        Provider(
            "OpenVINO" + _SUFFIX,
            {"fp32": Form.PORTABLE},
            install=f"{_REPLACE} onnxruntime-openvino",
            prepare=_prepare_openvino,
            optimise=False,
        ),
        Provider("CPU" + _SUFFIX, dict.fromkeys(("fp32", "fp16", "int8", "int4"), Form.FUSED)),
    ]
    return {row.name: row for row in rows}


def _prepare_cuda(threads: int) -> Options:
    with contextlib.redirect_stdout(sys.stderr):  # it prints its failures
        ort.preload_dlls()
    return {"use_tf32": "0", "sdpa_kernel": str(_ATTENTION_KERNELS)}


def _prepare_coreml(threads: int) -> Options:
    if ORT_RELEASE < _OLDEST_FOR_COREML:
        raise GptkitError(
            f"CoreML needs ONNX Runtime 1.29, and this is {ORT_VERSION}. Upgrade it on macOS "
            "14 or later with Apple silicon, and on other Macs use the cpu provider."
        )
    return {
        "ModelFormat": "MLProgram",  # the default format lacks LayerNormalization
        "RequireStaticInputShapes": "1",
    }


def _prepare_openvino(threads: int) -> Options:
    options = {"device_type": "CPU", "precision": "FP32"}
    return options | {"num_of_threads": str(threads)} if threads else options


def installed() -> list[str]:
    """The providers in this build of ONNX Runtime. The machine may still lack their hardware."""
    return list(_built())


def find(name: str) -> Provider:
    """The installed provider called `name`, in either spelling: `cuda` or ONNX Runtime's own."""
    short, known = _short(str(name)), table()
    if short in _built():
        return known.get(short) or Provider(_built()[short], {"fp32": Form.PORTABLE})
    unknown = "Check its name: there are also auto and native."
    way_out = f"To get it: {known[short].install}" if short in known else unknown
    raise GptkitError(
        f"The provider {name!r} is not in this ONNX Runtime, which has "
        f"{', '.join(installed())}. {package_clash() or way_out}"
    )


def package_clash() -> str | None:
    """A message if several builds of ONNX Runtime were unpacked over each other."""
    from importlib import metadata  # which is slow to import

    packages = sorted(set(metadata.packages_distributions().get("onnxruntime", ())))
    if len(packages) < 2:
        return None
    wanted = next(name for name in packages if name != "onnxruntime")
    if wanted == "onnxruntime-gpu":
        wanted = _FOR_CUDA
    return (
        f"The packages {' and '.join(packages)} overwrite each other. Keep one: "
        f"pip uninstall -y {' '.join(packages)} && pip install {wanted}"
    )


def _built() -> dict[str, str]:
    # Azure's provider calls remote endpoints, and computes nothing itself.
    names = (name for name in ort.get_available_providers() if name != "Azure" + _SUFFIX)
    return {_short(name): name for name in names}


def _short(name: str) -> str:
    return name.lower().removesuffix(_SUFFIX.lower())
