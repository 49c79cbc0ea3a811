"""Copies between the host and a GPU, and the memory that counts as free there."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import HDBSCAN
from gpuclust.backend.devices import select_backend
from gpuclust.backend.protocol import on_host
from gpuclust.data.sources.scans import ArrayScan

MIB = 2**20


@pytest.fixture
def small_pieces(device, monkeypatch):
    if device != "cpu":
        monkeypatch.setattr("gpuclust.backend.cuda.transfer.PIECE_BYTES", 256)
        monkeypatch.setattr("gpuclust.backend.cuda.transfer.SMALL_BYTES", 64)


@pytest.mark.parametrize("seed", range(8))
def test_an_array_comes_back_as_it_went(backend, small_pieces, seed):
    random = np.random.default_rng(seed)
    dtype = ["f4", "f8", "i4", "?"][seed % 4]
    array = random.integers(0, 100, random.integers(1, 40, 3)).astype(dtype)
    for given in (array, array.T, array[::2, :, ::-1], array.ravel()[:64]):
        on_device = backend.to_device(given)
        assert on_device.flags.c_contiguous and on_device.dtype == given.dtype
        assert_array_equal(on_host(on_device), given)
        assert_array_equal(on_host(on_device.T), given.T)


@pytest.mark.parametrize("step", [1, 16, 50, 500])
def test_tiles_arrive_whole_in_any_number_of_pieces(backend, small_pieces, step):
    X = np.random.default_rng(0).integers(1000, size=(123, 4))
    tiles = [on_host(tile) for _, tile in ArrayScan(X).tiles(backend, 3, step)]
    assert_array_equal(np.concatenate(tiles), X[3:])


@pytest.mark.emulator
def test_rows_that_came_from_the_host_are_not_downloaded_to_be_kept(monkeypatch):
    from gpuclust.backend.cuda import transfer

    X = np.random.default_rng(0).normal(size=(150, 7))
    expected = HDBSCAN(device="cuda").fit(X).predict(X)
    download, shapes = transfer.download, []
    monkeypatch.setattr(transfer, "download", lambda array: shapes.append(array.shape) or download(array))
    given = X.copy()
    model = HDBSCAN(device="cuda").fit(given)
    assert shapes and X.shape not in shapes
    given[:] = 0
    assert_array_equal(model.predict(X), expected)


@pytest.fixture
def card(monkeypatch):
    """Sets the driver's free memory and CuPy's allocator, and gives the free bytes before the margin."""
    from tests.gates import fake_cupy

    def free_bytes(driver_free, allocate):
        backend = select_backend("cuda")
        monkeypatch.setattr(fake_cupy.card, "free_bytes", driver_free)
        with fake_cupy.module.cuda.using_allocator(allocate):
            return backend.free_bytes() / 0.95

    return free_bytes


class Pool:
    """CuPy's pool with 1 MiB in use, `idle` bytes in whole blocks, and `split` beside the used one."""

    def __init__(self, idle, split, limit=0):
        self.idle, self.split, self.limit = idle, split, limit

    def malloc(self, size):
        return SimpleNamespace()

    def get_limit(self):
        return self.limit

    def free_bytes(self):
        return self.idle + self.split

    def total_bytes(self):
        return MIB + self.free_bytes()

    def free_all_blocks(self):
        from tests.gates import fake_cupy

        fake_cupy.card.free_bytes += self.idle
        self.idle = 0


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("idle", "split", "limit", "expected"),
    [(0, 599, 0, 100), (600, 0, 0, 700), (600, 99, 500, 400), (1, 0, 0, 100)],
)
def test_only_what_the_pool_can_give_back_is_free(card, idle, split, limit, expected):
    pool = Pool(idle * MIB, split * MIB, limit * MIB)
    assert card(100 * MIB, pool.malloc) == pytest.approx(expected * MIB)


@pytest.mark.emulator
@pytest.mark.parametrize("pooled", [0, 3000, 15000])
@pytest.mark.parametrize(
    "refusal", [MemoryError("std::bad_alloc: out_of_memory"), RuntimeError("cudaErrorMemoryAllocation")]
)
def test_the_free_part_of_another_librarys_pool_counts_and_the_pool_never_grows(card, pooled, refusal):
    driver_free = 500 * MIB

    def allocate(size):
        assert size > driver_free
        if size > pooled * MIB:
            raise refusal

    truth = max(driver_free, pooled * MIB)
    assert truth - 512 * MIB <= card(driver_free, allocate) <= truth + 1
