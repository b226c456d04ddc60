"""Install the wheel, the sdist and a git URL in turn, without extras, and search with each."""

import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
JOB = """
import importlib.util, pathlib, sys
import numpy as np, pandas as pd
import jreg

package = pathlib.Path(jreg.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").is_file()

rng = np.random.default_rng(0)
frame = pd.DataFrame(rng.normal(size=(500, 24))).add_prefix("x")
frame["group"] = rng.choice(["a", "b", "c"], 500)
frame["y"] = frame.x3 - frame.x17 + (frame.group == "b") + rng.normal(size=500)
found = jreg.subsets("y ~ .", frame, criterion=20, method="enumerate")  # large enough to compile
assert found.best.formula == "y ~ x3 + x17 + group", found

for extra, module in [("sklearn", "sklearn"), ("plot", "matplotlib")]:
    assert importlib.util.find_spec(module) is None, module
    try:
        getattr(jreg, extra)
    except jreg.JregError as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        sys.exit(f"jreg.{extra} loaded without {module}")
"""


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_contents(sdist: Path) -> None:
    """The sdist is the tracked files, less those that only serve the repository."""
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    tracked = {name for name in run("git", "ls-files").splitlines() if not name.startswith(".ci/")}
    if shipped != tracked:
        sys.exit(f"The sdist adds {sorted(shipped - tracked)}, lacks {sorted(tracked - shipped)}.")


with tempfile.TemporaryDirectory() as folder:
    outside = Path(folder).resolve()
    run(sys.executable, "-m", "build", "--quiet", "--outdir", outside)
    [wheel], [sdist] = outside.glob("*.whl"), outside.glob("*.tar.gz")
    check_contents(sdist)

    venv.create(outside / "env", with_pip=True)
    python = (outside / "env" / "bin" / "python", "-I")
    for source in (wheel, sdist, f"git+{ROOT.as_uri()}"):
        run(*python, "-m", "pip", "install", "--quiet", "--no-compile", source, cwd=outside)
        run(*python, "-c", JOB, cwd=outside)
        run(*python, "-m", "pip", "uninstall", "--quiet", "--yes", "jreg", cwd=outside)
        print(f"{source}: ok")
