"""Kernels for CPUs that are not at hand, and from other compilers, give this machine's bits."""

import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from benchmarks.environments import ROOT, debian_root, foreign_wheels
from tests.interop.builds import SETUP, build, need, work_out

pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86"
    ),
]


@pytest.fixture(scope="module")
def arm_python():
    """Debian's own, with the few packages that a loaded integer model imports."""
    need(qemu_user="qemu-aarch64", gcc_aarch64_linux_gnu="aarch64-linux-gnu-gcc", apt="apt-get")
    root = debian_root("arm64", "arm64", "python3", "libstdc++6")
    python = (root / "usr/bin/python3").resolve()
    packages = [f"{name}=={version(name)}" for name in ("numpy", "tokenizers", "platformdirs")]
    wheels = foreign_wheels("arm64-wheels", "aarch64", python.name[len("python") :], *packages)
    return root, python, wheels


@pytest.fixture(scope="module", params=["gcc", "clang"])
def arm_build(request, arm_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    if request.param == "gcc":
        return build(folder, "aarch64-linux-gnu-gcc")
    need(clang="clang")  # which is what a Mac has
    return build(folder, "clang", "--target=aarch64-linux-gnu")


@pytest.mark.parametrize(("cpu", "kernel"), [("neoverse-n1", "neon"), ("cortex-a72", "scalar")])
def test_arm_with_and_without_its_dot_product(arm_python, arm_build, odd_model, cpu, kernel):
    root, python, wheels = arm_python
    libraries = f"LD_LIBRARY_PATH={root}/usr/lib/aarch64-linux-gnu:{root}/lib/aarch64-linux-gnu"
    [loader] = root.glob("**/aarch64-linux-gnu/ld-linux-aarch64.so.1")
    qemu = ["qemu-aarch64", "-cpu", cpu, "-E", libraries, loader, python]
    assert work_out(arm_build, qemu, odd_model, PYTHONPATH=str(wheels))[0] == kernel


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    need(gcc="gcc", apt="apt-get")
    simde = debian_root("simde", "amd64", "libsimde-dev") / "usr/include"
    headers = ["-isystem", Path(__file__).parent / "emulated", "-isystem", simde]
    # Unoptimised, since the emulation is a great deal of code once it is unrolled.
    return build(tmp_path_factory.mktemp("vnni"), "gcc", *headers, "-O0", "-Wno-psabi")


@pytest.mark.parametrize("kernel", ["avxvnni", "avx512vnni"])
def test_vnni_over_an_emulation_of_its_intrinsics(emulated, odd_model, kernel):
    assert work_out(emulated, [sys.executable], odd_model, GPTKIT_SIMD=kernel)[0] == kernel


def test_a_kernel_that_a_cpu_runs_wrongly_gives_way_to_the_next(emulated, odd_model):
    kernel, log = work_out(emulated, [sys.executable], odd_model, FAULTY_CPU="1")
    assert kernel == "avxvnni"
    assert "The avx512vnni kernel disagrees" in log


# What `gptkit_kernel` asks of the CPU for each file, and an instruction that the file must use.
# Every CPU with AVX2 has POPCNT, which compilers take for granted.
ALLOWED = {
    "avx2.c": ("+popcnt+avx2+fma", r"vpmaddubsw .*ymm"),
    "avxvnni.c": ("+popcnt+avx2+fma+avx_vnni", r"\{vex\} vpdpbusd .*ymm"),
    "avx512vnni.c": ("+popcnt+avx2+fma+avx512bw+avx512vl+avx512_vnni", r"vpdpbusd .*zmm"),
}


@pytest.mark.parametrize("file", sorted(path.name for path in (ROOT / SETUP["SOURCE"]).glob("*.c")))
def test_a_file_uses_only_the_instructions_that_the_cpu_is_asked_for(file, tmp_path):
    """The assembler refuses any other."""
    need(gcc="gcc", binutils="objdump")
    extensions, telltale = ALLOWED.get(file, ("", ""))
    flags = [*SETUP["FLAGS"], "-fPIC", "-fcf-protection=none", f"-Wa,-march=generic64{extensions}"]
    source, built = ROOT / SETUP["SOURCE"] / file, tmp_path / "built.o"
    subprocess.run(["gcc", *flags, "-c", source, "-o", built], check=True)
    code = subprocess.check_output(["objdump", "--disassemble", built], text=True)
    assert re.search(telltale, code)


def test_clang(odd_model, tmp_path):
    need(clang="clang")
    kernel, _ = work_out(build(tmp_path, "clang"), [sys.executable], odd_model)
    assert kernel == odd_model("gpt2-int8").model.backend.kernel
