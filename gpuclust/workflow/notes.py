"""What a run tells its user as it goes."""

from collections.abc import Callable

from gpuclust.io.chunks import ChunkedFile
from gpuclust.preprocess.prepared_file import PreparedFile
from gpuclust.workflow.memory import MemoryBudget
from gpuclust.workflow.wording import for_command_line


class Notes:
    """Each note is told at once, and kept for the summary."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.texts = list[str]()
        self._tell = tell

    def add(self, *notes: str) -> None:
        for text in map(for_command_line, notes):
            self.texts.append(text)
            self._tell(text)

    def add_reading(self, file: ChunkedFile, budget: MemoryBudget) -> None:
        self.add(*file.findings.notes)
        if file.store.spilled:
            self.add(f"{budget}, so the rows of {file.raw.name} wait in a temporary file.")

    def add_sampled(self, prepared: PreparedFile, sampled: list[str]) -> None:
        if sampled:
            size = len(prepared.sample_chunk.rows)
            self.add(f"From a sample of {size:,} rows: {', '.join(sampled)}. Sizes are of all rows.")
