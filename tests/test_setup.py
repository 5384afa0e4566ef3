"""scripts/setup, with a stand-in for Python that records what pip is asked to install."""

import os
import shutil
import subprocess
from pathlib import Path

from helpers import ROOT

FAKE_PYTHON = """#!/bin/sh
case "$*" in
  *venv*) mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
  *install*) echo "$*" >> installs; [ ! -e cut_off ] ;;
esac
"""


def test_it_installs_once_and_repairs_itself():
    shutil.copytree(ROOT / "scripts", "scripts")
    Path("pyproject.toml").write_text("first")
    Path("python").write_text(FAKE_PYTHON)
    Path("python").chmod(0o755)

    def installs(*extras):
        Path("installs").write_text("")
        environment = os.environ | {"PYTHON": "./python"}
        done = subprocess.run(
            ["bash", "scripts/setup", *extras], env=environment, capture_output=True
        )
        asked = [line.split()[-1] for line in Path("installs").read_text().splitlines()]
        assert (b"GB" in done.stderr) == bool(asked)
        return asked, done.returncode

    Path("cut_off").touch()
    assert installs() == (["."], 1)
    Path("cut_off").unlink()
    assert installs() == (["."], 0)
    assert installs() == ([], 0)
    assert installs("dev") == ([".[dev]"], 0)
    assert installs() == installs("dev") == ([], 0)
    Path("pyproject.toml").write_text("changed")
    assert installs() == (["."], 0)
