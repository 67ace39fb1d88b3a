"""The product installed as a user would, away from the checkout. Only its dependencies are borrowed."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = ("rdmaconsole", "screens", "plugins")
_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
_OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def _run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr


def _repository(folder):
    """The working tree, committed, so that what is tested is not yesterday's commit."""
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = "git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false"
    _run("sh", "-ec", f"{git} init; {git} add .; {git} commit --no-verify -m all", cwd=folder)
    return folder


def install(kind, folder):
    """Gives the virtual environment's folder. `kind` is "wheel" or "git"."""
    source, home = _repository(folder / "source"), folder / "venv"
    venv.create(home, symlinks=True)
    # The .pth files in a folder that a .pth file names are not read, so the editable install stays out.
    next(home.glob("lib/*/site-packages")).joinpath("dependencies.pth").write_text(sysconfig.get_path("purelib"))
    what = f"git+file://{source}"
    if kind == "wheel":
        _run(*_PIP, "wheel", *_OFFLINE, "--wheel-dir", folder, source)
        [what] = folder.glob("*.whl")
    _run(home / "bin/python", *_PIP[1:], "install", *_OFFLINE, "--ignore-installed", what)
    shutil.rmtree(source)
    return home
