import logging
import threading
import time

import pytest

from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks, workers
from dpcli.runtime.progress import note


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
