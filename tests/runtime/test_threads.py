import threading

import threadpoolctl

from jaxtn.runtime.threads import limit_blas_threads


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


def test_nested_limits_restore_the_blas_thread_count():
    with threadpoolctl.threadpool_limits(2):
        with limit_blas_threads():
            with limit_blas_threads():
                assert get_blas_thread_counts() == {1}
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}


def test_overlapping_limits_in_two_threads_restore_the_blas_thread_count():
    has_entered = threading.Event()
    may_exit = threading.Event()

    def hold_limit():
        with limit_blas_threads():
            has_entered.set()
            may_exit.wait(60)

    expected = get_blas_thread_counts()
    thread = threading.Thread(target=hold_limit)
    with limit_blas_threads():
        thread.start()
        has_entered.wait(60)
    may_exit.set()
    thread.join()
    assert get_blas_thread_counts() == expected
