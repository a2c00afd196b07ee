"""Builds the native kernels. Without a compiler the install goes on, on ONNX Runtime alone."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("gptkit/runtime/backends/native/c")
FLAGS = [
    *("-O3", "-g0", "-std=gnu11", "-pthread", "-fvisibility=hidden", "-fno-strict-aliasing"),
    # Every CPU must round alike, so nothing may be fused or reordered.
    *("-fno-fast-math", "-ffp-contract=off"),
    # These let loops be vectorised, and change no value.
    *("-fno-math-errno", "-fno-trapping-math"),
]

# A wheel serves every later Python, but for the free-threaded ones, which have no such tag.
ABI3 = not sysconfig.get_config_var("Py_GIL_DISABLED")

# A plain library, which ctypes loads. It needs neither Python's headers nor one version of Python.
KERNELS = Extension(
    "gptkit.runtime.backends.native._kernels",
    sources=sorted(path.as_posix() for path in SOURCE.glob("*.c")),
    depends=sorted(path.as_posix() for path in SOURCE.glob("*.h")),
    extra_compile_args=FLAGS,
    extra_link_args=["-pthread"],
    libraries=["m"],
    py_limited_api=ABI3,
    optional=True,
)

if __name__ == "__main__":
    setup(ext_modules=[KERNELS], options={"bdist_wheel": {"py_limited_api": ABI3 and "cp311"}})
