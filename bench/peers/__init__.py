"""Scripts for the peers' own environment, which `install.sh` makes. They do not import rawmed."""

import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent
PYTHON = FOLDER.parent / ".peers" / "bin" / "python"


def run_peer(script: str, *arguments: object) -> str:
    """What the script printed."""
    command = [PYTHON, FOLDER / f"{script}.py", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
