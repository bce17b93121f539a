import logging
import os
import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks, workers
from dpcli.runtime.progress import Stage, note
from dpcli.runtime.threads import one_thread


def scaled_slowly(block, factor):
    time.sleep(0.002 * (8 - block))  # so that later blocks finish first
    return block * factor


def thread_of(block):
    time.sleep(0.005)
    return threading.get_ident()


def threads_inside(block):
    note("from inside a block")
    return {threading.get_ident(), *map_blocks(thread_of, range(4), title="Inner")}


def refuse(block):
    raise InputError("no good")


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_come_in_the_order_of_the_blocks(jobs):
    with workers(jobs):
        assert map_blocks(scaled_slowly, range(8), 10, title="Scaling") == list(range(0, 80, 10))


@pytest.mark.parametrize("jobs", [1, 2, 3])
def test_jobs_is_the_number_of_threads(jobs):
    with workers(jobs):
        assert len(set(map_blocks(thread_of, range(24), title="Waiting"))) == jobs


def test_blocks_inside_a_block_start_no_more_threads_and_say_nothing(caplog):
    with caplog.at_level(logging.INFO, "dpcli"), workers(2):
        threads = map_blocks(threads_inside, range(3), title="Outer")
    assert [len(inside) for inside in threads] == [1, 1, 1]
    assert caplog.messages == ["Outer..."]


def test_no_blocks_give_no_results():
    assert map_blocks(refuse, [], title="Nothing") == []


def test_a_refusal_inside_a_block_reaches_the_caller():
    with workers(2), pytest.raises(InputError, match="no good"):
        map_blocks(refuse, range(4), title="Refusing")


def test_a_step_and_its_blocks_have_one_numeric_thread_and_the_caller_keeps_its_own(monkeypatch):
    import sklearn.cluster  # noqa: F401  (it loads BLAS and OpenMP)

    def pool_sizes(block=None):
        return {pool["num_threads"] for pool in threadpool_info()}

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(2):
        with one_thread(), workers(2):
            assert [pool_sizes(), *map_blocks(pool_sizes, range(2), title="Pools")] == [{1}] * 3
        assert pool_sizes() == {2} and os.environ["OMP_NUM_THREADS"] == "2"


@pytest.mark.parametrize(
    ("total", "done", "left"),
    [(4, 3, "about 20 s left"), (4, 1, "about 3 min left"), (4, 0, ""), (None, 1, "")],
)
def test_the_time_left_follows_the_pace_of_the_first_minute(total, done, left):
    assert Stage("Work", total, done, started=100).time_left(now=160) == left
