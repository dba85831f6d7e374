import json
import subprocess
import sys
from typing import Any

# Settings that train a small model quickly.
QUICK: dict[str, Any] = {"preset": "plain", "rounds": 8, "device": "cpu"}


def command(*arguments: str) -> Any:
    """The JSON that the `hothouse` command prints."""
    return json.loads(python("-m", "hothouse", *arguments, "--json"))


def python(*arguments: str) -> str:
    """Runs another interpreter, which must succeed, and returns its output."""
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=100)
    assert process.returncode == 0, process.stderr
    return process.stdout
