"""The kernels under AddressSanitizer, UBSan and ThreadSanitizer. Any finding ends the process."""

import os
import subprocess
import sys

import pytest

from tests.interop.builds import build, need, work_out

pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD"),
]


def sanitized(folder, sanitizers, *libraries):
    """Build with them. Returns the variables under which Python can load the result."""
    need(gcc="gcc")
    build(folder, "gcc", "-O1", "-g", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all")
    paths = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in libraries
    ]
    return {"LD_PRELOAD": " ".join(paths), "PYTHONPATH": str(folder)}


def test_the_native_tests_touch_no_stray_memory_and_nothing_undefined(odd_model, tmp_path):
    # Without C++'s library from the start, an exception in ONNX Runtime would abort.
    checks = "address,undefined,float-cast-overflow"
    variables = sanitized(tmp_path, checks, "libasan.so", "libstdc++.so")
    variables["ASAN_OPTIONS"] = "detect_leaks=0"  # Python frees little at its exit

    # Only the heap has guards. With a file in the way of the cache, the weights lie there too.
    home = str(tmp_path / "README.md")
    for kernel in ("", "scalar"):
        own = variables | {"GPTKIT_HOME": home, "GPTKIT_SIMD": kernel}
        work_out(tmp_path, [sys.executable], odd_model, **own)

    tests = ["tests/runtime/backends/native", "-q", "--capture=sys", "-k", "not real_gpt2"]
    command = [sys.executable, "-m", "pytest", *tests]
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables | {"CI": "1"}, check=True)


def test_the_threads_do_not_race(odd_model, tmp_path):
    variables = sanitized(tmp_path, "thread", "libtsan.so")
    # What was not built with it, such as the tokenizer, would seem to race.
    variables["TSAN_OPTIONS"] = "halt_on_error=1 ignore_noninstrumented_modules=1"
    variables["TOKENIZERS_PARALLELISM"] = "false"
    # It needs addresses that some kernels' randomisation would take.
    work_out(tmp_path, ["setarch", "--addr-no-randomize", sys.executable], odd_model, **variables)
