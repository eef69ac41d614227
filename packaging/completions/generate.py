"""Rewrites the completions beside this file from the parser. Run it after changing a command or option."""

from pathlib import Path

import shtab

from axsupervisor.cli.parser import build_parser

FILES = {"bash": "axsupervisor.bash", "zsh": "_axsupervisor", "fish": "axsupervisor.fish"}

for shell, name in FILES.items():
    (Path(__file__).parent / name).write_text(shtab.complete(build_parser(), shell).rstrip() + "\n")
