"""With this folder and the checkout on PYTHONPATH, every Python process takes the emulator for its GPU."""

from tests.gates import fake_cupy, fake_sparse

fake_cupy.install()
fake_sparse.install()
