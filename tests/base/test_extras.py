"""The advice to install an extra names real packages."""

import configparser
import shlex
from pathlib import Path

import pytest

from gptkit.base.extras import EXTRAS, missing_extra


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_installs_what_the_extra_does(extra):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    command = str(missing_extra(extra, "This")).partition(": ")[2]
    packages = setup["options.extras_require"][extra].split()
    assert shlex.split(command) == ["pip", "install", *packages]
