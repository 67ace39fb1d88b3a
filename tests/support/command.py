"""Running the real command, as a script would."""

import json
import subprocess
import sys
from pathlib import Path

PROGRAM = str(Path(sys.executable).with_name("rdmaconsole"))


def run(*arguments, program=PROGRAM, timeout=180, **settings):
    settings.setdefault("input", "")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **settings)
    assert "Traceback" not in done.stderr and "internal error" not in done.stdout + done.stderr, done
    return done


def run_json(*arguments, expect=0, **settings):
    done = run(*arguments, "--json", **settings)
    assert done.returncode == expect, done.stdout + done.stderr
    document = json.loads(done.stdout)
    assert document["schema"] == 1
    return document


def start(*arguments, program=PROGRAM, **settings):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([program, *map(str, arguments)], text=True, **pipes | settings)
