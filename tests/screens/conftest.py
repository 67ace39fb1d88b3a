import pytest

from rdmaconsole import Fleet
from rdmaconsole.cli.commands.console import DEMO
from tests.screens.driving import console


@pytest.fixture
def demo(tmp_path, monkeypatch):
    """Opens the console on the demo, with `edits` made to its text."""
    monkeypatch.chdir(tmp_path)

    def open_demo(size=(80, 24), edits=(), **settings):
        path = DEMO
        if edits:
            text, path = DEMO.read_text(), tmp_path / "edited.jsonl"
            for old, new in edits:
                assert old in text
                text = text.replace(old, new)
            path.write_text(text)
        return console(Fleet(replay=path), size, demo=True, **settings)

    return open_demo
