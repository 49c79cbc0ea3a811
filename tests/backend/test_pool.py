import threading
import time

import pytest

from gpuclust.host.threads import parallel_for


def test_every_item_is_done_once():
    done = []
    parallel_for(2, 1001, 1e9, lambda first, last: done.extend(range(first, last)))
    assert sorted(done) == list(range(1001))


def test_no_kernel_is_still_running_when_an_interrupt_arrives():
    caller, started, running = threading.current_thread(), threading.Event(), []

    def kernel(first, last):
        if threading.current_thread() is caller:
            started.wait(10)
            raise KeyboardInterrupt
        running.append(first)
        started.set()
        time.sleep(0.05)
        running.remove(first)

    with pytest.raises(KeyboardInterrupt):
        parallel_for(2, 100, 1e9, kernel)
    assert started.is_set() and running == []
