"""Real embeddings: all-MiniLM-L6-v2 on sentences from the docstrings of our dependencies.

They are made once, which needs the model from Hugging Face, and kept under build/.
"""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

ROWS = 20_000
_KEPT, _MODEL = Path(__file__).parents[1] / "build" / "embeddings.npy", "Xenova/all-MiniLM-L6-v2"


def _sentences() -> list[str]:
    found: set[str] = set()
    for package in ("scipy", "numpy", "sklearn", "matplotlib"):
        for file in Path(find_spec(package).origin).parent.rglob("*.py"):
            for text in re.findall(r'"""(.*?)"""', file.read_text(errors="replace"), re.DOTALL):
                found.update(re.findall(r"[A-Z][a-z][\w ,'`-]{30,160}\.", " ".join(text.split())))
    return sorted(np.random.default_rng(0).permutation(sorted(found))[:ROWS].tolist(), key=len)


@cache
def embeddings() -> np.ndarray:
    """(20,000, 384) float32 rows of unit length."""
    if not _KEPT.exists():
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(
            hf_hub_download(_MODEL, "tokenizer.json")
        ).compile()  # which pads to 128 tokens
        model = onnxruntime.InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
        sentences, parts = _sentences(), []
        for start in range(0, len(sentences), 64):
            batch = tokenizer.encode_batch(sentences[start : start + 64])
            ids, mask = (
                np.array([each.ids for each in batch]),
                np.array([each.attention_mask for each in batch]),
            )
            ids, mask = (array[:, : mask.sum(axis=1).max()].astype(np.int64) for array in (ids, mask))
            tokens, *_ = model.run(
                None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            )
            parts.append((tokens * mask[:, :, None]).sum(axis=1))
        rows = np.random.default_rng(0).permutation(np.concatenate(parts))
        _KEPT.parent.mkdir(exist_ok=True)
        np.save(_KEPT, (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32))
    return np.load(_KEPT)
