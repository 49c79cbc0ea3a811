"""Builds and installs gpuclust in each way that it ships, and runs the demo outside the checkout.

    python .ci/check_packages.py [wheel] [sdist] [git] [lowest] [conda]

It packs the last commit, needs the package index and takes minutes. `conda` needs rattler-build.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import venv
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUTES = ("wheel", "sdist", "git", "lowest", "conda")
_LIST_INSTALLED = "from importlib.metadata import files; print(*files('gpuclust'), sep='\\n')"


def run(*command: str | Path, cwd: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}\nFailed: {' '.join(map(str, command))}")
    return done.stdout


def require_same(what: str, found: set[str], expected: set[str]) -> None:
    if found != expected:
        sys.exit(f"{what} lacks {sorted(expected - found)} and should not hold {sorted(found - expected)}")


class Check:
    """One method for each route, all working in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.clone = folder, folder / "clone"
        run("git", "clone", "--quiet", ROOT, self.clone, cwd=folder)
        self.tracked = set(run("git", "ls-files", cwd=self.clone).splitlines())
        self.project = tomllib.loads((self.clone / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        (self.clone / "private.csv").write_text("A stray file, which must not ship.\n")

    def wheel(self) -> None:
        self._demo("newest", self._built("*.whl"))

    def sdist(self) -> None:
        with tarfile.open(self._built("*.tar.gz")) as archive:
            held = {name.partition("/")[2] for name in archive.getnames()}
        expected = {name for name in self.tracked if not name.startswith(".ci/")} | {"PKG-INFO"}
        require_same("The sdist", held, expected)
        self._demo("newest", self._built("*.tar.gz"))

    def git(self) -> None:
        self._demo("newest", f"git+{self.clone.as_uri()}")

    def lowest(self) -> None:
        wanted = self.project["dependencies"] + self.project["optional-dependencies"]["dask"]
        self._demo("lowest", self._built("*.whl"), *(each.replace(">=", "==") for each in wanted))

    def conda(self) -> None:
        """The recipe's own tests run the demo."""
        recipe, output = self.clone / "conda-recipe", self.folder / "conda"
        run("rattler-build", "build", "-r", recipe, "-c", "conda-forge", "--output-dir", output, cwd=ROOT)

    def _programs(self, name: str) -> Path:
        """The bin folder of an environment, which is made on first use."""
        if not (self.folder / name).exists():
            venv.create(self.folder / name, with_pip=True, symlinks=True)
        return self.folder / name / "bin"

    @cached_property
    def _dist(self) -> Path:
        programs = self._programs("builder")
        run(programs / "pip", "install", "build", cwd=self.folder)
        run(programs / "python", "-m", "build", "--outdir", "dist", self.clone, cwd=self.folder)
        return self.folder / "dist"

    def _built(self, pattern: str) -> Path:
        (package,) = self._dist.glob(pattern)
        return package

    def _demo(self, environment: str, *requirements: str | Path) -> None:
        programs = self._programs(environment)
        empty = Path(tempfile.mkdtemp(dir=self.folder))
        run(programs / "pip", "install", *requirements, cwd=empty)
        listed = run(programs / "python", "-c", _LIST_INSTALLED, cwd=empty).splitlines()
        installed = {name for name in listed if not any(s in name for s in (".dist-info/", "__pycache__/"))}
        expected = {name for name in self.tracked if name.startswith("gpuclust/")}
        require_same("The install", installed, expected | {"../../../bin/gpuclust"})
        printed = run(programs / "gpuclust", "demo", cwd=empty)
        report = (empty / "gpuclust-demo.html").read_text(encoding="utf-8")
        if "3 clusters in 178 rows" not in printed or "<img" not in report:
            sys.exit(f"The demo went wrong:\n{printed}")
        run(programs / "pip", "uninstall", "--yes", "gpuclust", cwd=empty)  # the dependencies serve again


def main(routes: list[str]) -> None:
    if not set(routes) <= set(ROUTES):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="gpuclust-packages-") as folder:
        os.environ["NUMBA_CACHE_DIR"] = os.path.join(folder, "kernels")
        check = Check(Path(folder))
        for route in routes or ROUTES:
            getattr(check, route)()
            print(f"{route}: ok", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
