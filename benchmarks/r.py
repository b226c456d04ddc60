"""Time R code on a frame."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_SCRIPT = """
{setup}
d <- read.csv(commandArgs(TRUE)[1]); x <- as.matrix(d[names(d) != "y"])
seconds <- c()
while (sum(seconds) < 2 && length(seconds) < 5)
  seconds <- c(seconds, system.time(result <- {call})[3])
cat(format(c(min(seconds), {answer}), digits = 17))
"""


def has(package):
    check = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode
    )


def run(frame, call, answer, setup=""):
    """Return the best time of ``call`` on ``d`` or ``x``, and the numbers that ``answer`` gives."""
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder, "data.csv"), Path(folder, "peer.R")
        frame.to_csv(data, index=False)
        script.write_text(_SCRIPT.format(setup=setup, call=call, answer=answer))
        output = subprocess.run(["Rscript", script, data], capture_output=True, check=True).stdout
    seconds, *numbers = map(float, output.split())
    return seconds, np.array(numbers)
