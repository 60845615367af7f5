# RUN: rm -rf %t && cp -r %S/Inputs %t && cd %t && %python %s
"""Commands that worked in release 0.1.0, with every flag of both tools among them, still do."""

import subprocess
from pathlib import Path

commands = Path("commands.txt").read_text().splitlines()
assert commands
for command in commands:
    done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}: {done.stderr}"
