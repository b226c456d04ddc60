"""Time R code on a frame."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_SCRIPT = """
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE); x <- as.matrix(d[names(d) != "y"])
{setup}
seconds <- c()
while (sum(seconds) < 1 && (length(seconds) < 5 || sum(seconds) < 0.1)) {{
  # system.time counts whole milliseconds.
  start <- Sys.time(); result <- {call}; end <- Sys.time()
  seconds <- c(seconds, as.numeric(end - start, units = "secs"))
}}
cat(sprintf("%.17g", c(min(seconds), {answer})))
"""


def has(package):
    check = ["Rscript", "-e", f"find.package('{package}')"]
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
