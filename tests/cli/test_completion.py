import os
import shlex
import subprocess

import pytest

from tests.support.command import PROGRAM

ENVIRONMENT = os.environ | {"PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}"}


def bash_offers(line):
    words = line.split(" ")
    script = f"""eval "$(rdmaconsole completion bash)"; COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}
    _rdmaconsole_completion rdmaconsole; printf '%s\\n' "${{COMPREPLY[@]}}" """
    return subprocess.run(["bash", "-c", script], env=ENVIRONMENT, capture_output=True, text=True).stdout.split()


def test_bash_completes_commands_options_and_hosts(tmp_path):
    (tmp_path / "config").write_text("Host store1 store2 *.example\nHost store3\n  Port 23\nHost other\nHost *\n")
    assert bash_offers("rdmaconsole target cr") == ["create"]
    assert bash_offers("rdmaconsole ports --ssh-co") == ["--ssh-config", "--ssh-command"]
    offers = bash_offers(f"rdmaconsole ports --ssh-config {tmp_path}/config -H a,st")
    assert offers == ["a,store1", "a,store2", "a,store3"]


@pytest.mark.needs("fish")
def test_fish_completes():
    script = "rdmaconsole completion fish | source; complete -C 'rdmaconsole diag'"
    done = subprocess.run(["fish", "--no-config", "-c", script], env=ENVIRONMENT, capture_output=True, text=True)
    assert done.stdout.startswith("diagnose\t"), done


@pytest.mark.needs("fish")
def test_fish_completes_a_host_after_a_comma(tmp_path):
    (tmp_path / "config").write_text("Host store1\n")
    line = f"rdmaconsole ports --ssh-config {tmp_path}/config -H a,st"
    script = f"rdmaconsole completion fish | source; complete -C '{line}'"
    done = subprocess.run(["fish", "--no-config", "-c", script], env=ENVIRONMENT, capture_output=True, text=True)
    assert done.stdout.split() == ["a,store1"], done
