"""Real wide rows: sentences embedded by all-MiniLM-L6-v2, and Fashion-MNIST.

Embeddings are made once, which needs the model from Hugging Face, and kept under build/. The labelled texts
are banking77.csv.gz and clinc150.csv.gz in the `text` folder of GPUCLUST_TEST_DATA. Fashion-MNIST is Debian's
package dataset-fashion-mnist.
"""

import csv
import gzip
import os
import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

ROWS = 20_000
_KEPT = Path(__file__).parents[1] / "build" / "embeddings"
_MODEL = "Xenova/all-MiniLM-L6-v2"
_FASHION = Path("/usr/share/datasets/fashion-mnist")
_BATCH = 64


def _embedded(texts: list[str]) -> np.ndarray:
    """(len(texts), 384) float32 rows of unit length."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json")).compile()  # pads to 128 tokens
    model = onnxruntime.InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    by_length = np.argsort([len(text) for text in texts], kind="stable")
    rows = np.empty((len(texts), 384), np.float32)
    for start in range(0, len(texts), _BATCH):
        places = by_length[start : start + _BATCH]
        batch = tokenizer.encode_batch([texts[place] for place in places])
        mask = np.array([each.attention_mask for each in batch], np.int64)
        longest = mask.sum(axis=1).max()
        mask = mask[:, :longest]
        ids = np.array([each.ids for each in batch], np.int64)[:, :longest]
        tokens, *_ = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        rows[places] = (tokens * mask[:, :, None]).sum(axis=1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _kept(name: str, texts: Callable[[], list[str]]) -> np.ndarray:
    path = _KEPT / f"{name}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, _embedded(texts()))
    return np.load(path)


def _docstring_sentences() -> list[str]:
    found: set[str] = set()
    for package in ("scipy", "numpy", "sklearn", "matplotlib"):
        for file in Path(find_spec(package).origin).parent.rglob("*.py"):
            for text in re.findall(r'"""(.*?)"""', file.read_text(errors="replace"), re.DOTALL):
                found.update(re.findall(r"[A-Z][a-z][\w ,'`-]{30,160}\.", " ".join(text.split())))
    return np.random.default_rng(0).permutation(sorted(found))[:ROWS].tolist()


@cache
def embeddings() -> np.ndarray:
    """(20,000, 384): sentences from the docstrings of our dependencies."""
    return _kept("docstrings", _docstring_sentences)


@cache
def intents(name: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The embeddings, intents and texts of "banking77" or "clinc150", shuffled."""
    path = Path(os.environ["GPUCLUST_TEST_DATA"], "text", f"{name}.csv.gz")
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        _, *records = csv.reader(file)
    records = [records[at] for at in np.random.default_rng(0).permutation(len(records))]
    texts = [record[0] for record in records]
    return _kept(name, lambda: texts), np.array([record[1] for record in records]), texts


@cache
def sentences() -> np.ndarray:
    """The embeddings of both sets of intents, shuffled together."""
    rows = np.concatenate([intents(name)[0] for name in ("banking77", "clinc150")])
    return np.random.default_rng(0).permutation(rows)


@cache
def fashion() -> tuple[np.ndarray, np.ndarray]:
    """(60,000, 784) float32 pixels from 0 to 1, and the class of each image."""
    pixels = gzip.decompress((_FASHION / "train-images-idx3-ubyte.gz").read_bytes())
    classes = gzip.decompress((_FASHION / "train-labels-idx1-ubyte.gz").read_bytes())
    rows = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
    return rows, np.frombuffer(classes, np.uint8, offset=8)


def patches(n: int = 500_000) -> np.ndarray:
    """(n, 121): random 11 x 11 patches of Fashion-MNIST."""
    random = np.random.default_rng(0)
    images = fashion()[0].reshape(-1, 28, 28)
    windows = np.lib.stride_tricks.sliding_window_view(images, (11, 11), axis=(1, 2))
    image, top, left = (random.integers(size, size=n) for size in windows.shape[:3])
    return windows[image, top, left].reshape(n, -1)
