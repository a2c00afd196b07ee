"""`pip install` builds the kernels, and goes on without them where there is no compiler."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from gptkit.runtime.backends.native import kernels
from tests.interop.builds import LIBRARY, copy_of_checkout, need
from tests.released.format_2.program import FILES

pytestmark = [pytest.mark.interop, pytest.mark.usefixtures("native_kernels")]

each_machine = pytest.mark.parametrize("compiler", [True, False], ids=["compiler", "no compiler"])


def pip(*arguments, compiler):
    command = [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"]
    subprocess.run(command, env=os.environ | ({} if compiler else {"CC": "no-such-cc"}), check=True)


def check(site, built):
    """The install comes first on the path, and this environment gives what it depends on."""

    def run(*arguments):
        # Unlike the rest of the environment's packages, its own gptkit needs `site` to be found.
        paths = [site, *(path for path in sys.path if path.endswith("site-packages"))]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = [sys.executable, "-S", "-m", "gptkit", *arguments, "-m", FILES / "int8", "--json"]
        return json.loads(subprocess.check_output(command, cwd=site, env=variables))

    found = run("providers")
    [native] = [row for row in found["providers"] if row["name"] == "native"]
    assert (native["works"], found["auto"]) == (built, "native" if built else "cpu")
    assert native["instruction_set"] == (kernels.chosen() if built else None)
    assert built or "gcc or clang" in native["note"]
    assert len(run("generate", "Hi", "-n", "5", "--ignore-eos")["token_ids"]) == 5


@each_machine
def test_from_a_wheel_that_was_built_from_the_sdist(tmp_path, compiler):
    source = copy_of_checkout(tmp_path / "source")
    program = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=source, check=True)
    pip("wheel", *tmp_path.glob("*.tar.gz"), "--wheel-dir", tmp_path, compiler=compiler)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert (LIBRARY.as_posix() in archive.namelist()) == compiler
        [tags] = [archive.read(name) for name in archive.namelist() if name.endswith("/WHEEL")]
    if compiler:
        assert b"Root-Is-Purelib: false" in tags
        assert "-cp311-abi3-" in wheel.name and not wheel.stem.endswith("-any")

    pip("install", wheel, "--no-compile", "--target", tmp_path / "site", compiler=False)
    check(tmp_path / "site", compiler)


@each_machine
def test_from_a_git_url(tmp_path, compiler):
    need(git="git")
    source = copy_of_checkout(tmp_path / "source")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "All"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    url, site = f"git+{source.as_uri()}", tmp_path / "site"
    pip("install", url, "--no-compile", "--target", site, compiler=compiler)
    check(site, compiler)
