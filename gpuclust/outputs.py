"""Files that are written whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A place to write to, which takes the place of `path` if all goes well."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".gpuclust-", dir=target.parent) as folder:
        draft = Path(folder, "draft" + path.suffix.lower())
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
