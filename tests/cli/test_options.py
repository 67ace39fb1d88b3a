"""The common options, on the demo."""

import pytest

from rdmaconsole.cli.commands.console import DEMO
from tests.support.command import run, run_json
from tests.test_api import FABRIC


@pytest.fixture
def files(tmp_path):
    (tmp_path / "fabric.yaml").write_text(FABRIC)
    (tmp_path / "wide.yaml").write_text("version: 1\ngroups: {prod: [host1, host9], other: [host8]}\n")
    return tmp_path / "fabric.yaml", tmp_path / "wide.yaml"


def test_a_second_inventory_is_refused_and_not_dropped(files):
    one, other = (("--inventory", file) for file in files)
    for words in (("hosts", *one, *other), (*one, "hosts", *other)):
        assert "give one" in run_json(*words, "--replay", DEMO, expect=2)["errors"][0]["message"]


def test_options_may_stand_within_a_command_of_two_words():
    assert run_json("target", "--replay", DEMO, "-H", "target", "show")["results"][0]["host"] == "target"


def test_a_group_may_be_wider_than_the_fabric_file(files):
    common = ("check", files[0], "--inventory", files[1], "--replay", DEMO, "-H")
    assert {cell["initiator"] for cell in run_json(*common, "@prod")["matrix"]} == {"host1"}
    for hosts, stranger in (("@other", "host8"), ("@prod,host9", "host9")):
        assert f"has no host {stranger}" in run_json(*common, hosts, expect=2)["errors"][0]["message"]


def test_a_fix_to_paste_comes_with_the_options_that_reach_its_host():
    words = ("explain", "--replay", DEMO)
    assert "add --sudo to each rdmaconsole command" in run(*words, "--sudo").stderr
    assert "each rdmaconsole command" not in run(*words).stderr
