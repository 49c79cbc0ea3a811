"""Files that are written whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_PREFIX = ".gpuclust-"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A place to write to, which takes the place of `path` if all goes well."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=target.parent) as folder:
        draft = Path(folder, "draft" + path.suffix.lower())
        yield draft
        with draft.open("r+b") as file:  # or a machine that dies may keep the name and lose the bytes
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
