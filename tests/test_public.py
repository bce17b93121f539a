import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dpcli


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_step_runs_on_one_blas_thread_and_gives_the_others_back(monkeypatch):
    def refuse(table):
        raise dpcli.InputError(blas_threads())

    monkeypatch.setattr("dpcli.steps.learn_kernel.read_cohort", refuse)
    step = dpcli.learn_kernel
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with pytest.raises(dpcli.InputError, match=r"^\{1\}$"):
            step(None, dpcli.KernelSettings())
        assert blas_threads() == before


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="fitq"):
        dpcli.fitq()


def test_bad_settings_are_refused_in_the_words_of_the_command_line():
    with pytest.raises(dpcli.InputError, match=r"--min-neighbors: .*; --radius: "):
        dpcli.SupportSettings(min_neighbors=0, radius=1)
