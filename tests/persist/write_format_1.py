"""How format_1/ was made: run as a script with gpuclust 0.2.0 as released, the last code to write it.

The files of a released format never change.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import cases
import numpy as np
import pandas as pd

import gpuclust
from gpuclust.data import checkpoint

FOLDER = Path(__file__).resolve().parent / "format_1"
NOTES = ("late parcel and slow delivery", "wrong charge on the invoice", "password reset fails at login")


def write_inputs(seed, folder, prefix):
    table = cases.frame(seed).round(2).assign(code=[7, 8, 9] * 8, note=NOTES * 8)
    table.loc[7, "y"] = -1
    table.to_csv(folder / f"{prefix}table.csv", index=False)
    np.save(folder / f"{prefix}array.npy", cases.INPUTS["float32"](seed))
    np.save(folder / f"{prefix}square.npy", cases.INPUTS["distances"](seed))
    pd.DataFrame({"vector": list(cases.rows(seed))}).to_parquet(folder / f"{prefix}vectors.parquet")
    name, n = ("new_short", 24) if seed else ("long", 20_000)
    np.save(folder / f"{name}.npy", cases.rows(seed, n))
    pd.DataFrame(cases.rows(seed, n), columns=["x", "y"]).to_parquet(folder / f"{name}.parquet")


def write_checkpoints(name, scratch):
    """A run that is stopped half way through its writes, and a whole one. Gives the latter's centres."""
    write = checkpoint._Store.write
    writes = 0
    last = None

    def counted(store):
        nonlocal writes
        write(store)
        store.due = 0
        writes += 1
        if writes == last:
            raise KeyboardInterrupt

    checkpoint._Store.write = counted
    centres = cases.CHECKPOINTS[name](scratch / f"{name}_finished")
    print(name, writes, "writes")
    last = writes // 2 + 1
    writes = 0
    with contextlib.suppress(KeyboardInterrupt):
        cases.CHECKPOINTS[name](scratch / f"{name}_half")
    checkpoint._Store.write = write
    for stage in (f"{name}_half", f"{name}_finished"):
        shutil.copy(scratch / stage / "checkpoint.npz", FOLDER / "checkpoints" / f"{stage}.npz")
    return centres


def main(scratch):
    for part in ("estimators", "commands", "checkpoints"):
        (FOLDER / part).mkdir()
    expected = {}
    for name, case in cases.ESTIMATORS.items():
        model = case.model()
        gpuclust.save(model, FOLDER / "estimators" / f"{name}.model")
        expected |= {f"estimators/{name}/{key}": array for key, array in cases.observed(name, model).items()}
    write_inputs(0, scratch, "")
    write_inputs(1, FOLDER / "commands", "new_")
    os.chdir(scratch)
    for name, arguments in cases.COMMANDS.items():
        path = FOLDER / "commands" / f"{name}.model"
        cases.cluster(*arguments.split(), "--save-model", path)
        added = cases.added_columns(name, gpuclust.load(path), FOLDER / "commands")
        expected |= {f"commands/{name}/{key}": array for key, array in added.items()}
    for name in cases.CHECKPOINTS:
        expected[f"checkpoints/{name}/centres"] = write_checkpoints(name, scratch)
    np.savez_compressed(FOLDER / "expected.npz", **expected)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
