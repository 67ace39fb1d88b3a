"""Who and what the host is, and running its programs."""

import os
import sys
import time
from typing import Any, Dict, List

from .operation import READ, Context, Refusal, operation

RUN_LIMIT = 60


@operation(READ)
def identity(context: Context) -> Dict[str, Any]:
    uname = os.uname()
    return {
        "hostname": uname.nodename,
        "kernel": uname.release,
        "python": "{}.{}.{}".format(*sys.version_info),
        "uid": os.geteuid(),
        "cpus": os.sysconf("SC_NPROCESSORS_ONLN"),
        "pyverbs": any(finder.find_spec("pyverbs", None) for finder in sys.meta_path if hasattr(finder, "find_spec")),
        "byteorder": sys.byteorder,
        "time": time.time(),
    }


def run(command: List[str], limit: float) -> Dict[str, Any]:
    import subprocess

    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=limit
    )
    return {"status": done.returncode, "output": done.stdout.decode("utf-8", "replace").strip()}


def must_run(*command: str) -> None:
    done = run(list(command), RUN_LIMIT)
    if done["status"]:
        raise Refusal(done["output"] or "{} exited with {}".format(command[0], done["status"]))


def load_module(name: str) -> None:
    if not os.path.isdir("/sys/module/" + name.replace("-", "_")):
        must_run("modprobe", "--", name)
