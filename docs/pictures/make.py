"""Remakes the manual's pictures by driving the real workbench in tmux.

    python docs/pictures/make.py target/release/hothouse

It trains on the demos in a temporary store, and writes an SVG file for each screen beside this script.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from terminal_svg import to_svg

COLUMNS, ROWS = 120, 34
TIMEOUT_SECONDS = 120
LOADING_TEXT = "Computing…"
FOLDER = Path(__file__).parent

DELAYS_CONFIG = """\
name = "delays"

[data]
path = "demo:flights"
target = "late"
drop = ["tailnum"]
filter = "carrier = 'B6' AND arr_delay IS NOT NULL"
derive = { late = "arr_delay > 15" }

[split]
column = "time_hour"

[model]
rounds = 80
learning_rate = 0.1
"""


class Workbench:
    """The workbench, in a tmux server of its own."""

    def __init__(self, program: Path, home: Path) -> None:
        self.program = program
        self.home = home
        self.environment = {**os.environ, "HOTHOUSE_STORE": str(home / "store"), "LC_ALL": "C.UTF-8"}
        self.environment.pop("NO_COLOR", None)

    def tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(self.home / "tmux"), *arguments]
        return subprocess.check_output(command, cwd=self.home, env=self.environment, text=True)

    def run(self, arguments: str) -> None:
        command = [str(self.program), *shlex.split(arguments)]
        subprocess.run(command, cwd=self.home, env=self.environment, check=True, stdout=subprocess.DEVNULL)

    def open(self, source: str) -> None:
        size = ["-x", str(COLUMNS), "-y", str(ROWS)]
        self.tmux("new-session", "-d", *size, str(self.program), source, "--theme", "dark")

    def close(self) -> None:
        self.tmux("kill-server")

    def press(self, *keys: str, until: str) -> None:
        """Presses keys, by tmux's names for them, and waits until the screen shows a text and has finished loading."""
        for key in keys:
            self.tmux("send-keys", key)
            time.sleep(0.2)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while until not in (screen := self.tmux("capture-pane", "-p")) or LOADING_TEXT in screen:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{until!r} never showed:\n{screen}")
            time.sleep(0.2)

    def save(self, name: str) -> None:
        time.sleep(2)  # Lets the panels that load in the background fill in.
        (FOLDER / f"{name}.svg").write_text(to_svg(self.tmux("capture-pane", "-p", "-e", "-N"), COLUMNS, ROWS))


def take_pictures(workbench: Workbench) -> None:
    workbench.press(until="arr_delay")
    workbench.press("/", "carrier", "Enter", until="carrier")
    workbench.save("data")
    workbench.press("2", "/", "max_depth", "Enter", "Escape", until="fits")
    workbench.save("setup")

    # The runs are listed newest first: delays, stumps, site.
    workbench.press("4", until="stumps")
    workbench.save("runs")
    workbench.press("C", until="interval")
    workbench.save("compare")
    workbench.press("Escape", "g", "Enter", until="finished")
    workbench.save("live")
    workbench.press("Enter", "Right", until="shuffled")
    workbench.save("features")
    workbench.press("Right", until="precision")
    workbench.save("threshold")
    workbench.press("4", "G", "5", until="Because of")
    workbench.save("recommendations")

    workbench.press("6", until="GPU")
    workbench.save("gpu")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as home:
        workbench = Workbench(Path(sys.argv[1]).resolve(), Path(home))
        (workbench.home / "delays.toml").write_text(DELAYS_CONFIG)
        workbench.run("train demo:msweb --user user --item item --set model.kind=neighbors --set name=site")
        workbench.run("train delays.toml --set model.max_depth=1 --set name=stumps")
        workbench.run("train delays.toml")
        workbench.open("demo:flights")
        try:
            take_pictures(workbench)
        finally:
            workbench.close()


if __name__ == "__main__":
    main()
