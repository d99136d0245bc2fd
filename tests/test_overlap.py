"""Work in other threads keeps its order and its errors, and stops when it is no longer wanted."""

import itertools
import threading

import pytest

from tailsift.overlap import ahead, behind


def test_items_come_in_order_from_another_thread():
    items = list(ahead((each, threading.current_thread()) for each in [3, None, 0, *range(500)]))
    assert [each for each, _ in items] == [3, None, 0, *range(500)]
    assert threading.current_thread() not in {thread for _, thread in items}


def test_the_next_item_is_made_while_the_caller_is_busy():
    is_made = threading.Event()

    def items():
        yield 1
        is_made.set()
        yield 2

    reading = ahead(items())
    assert next(reading) == 1
    assert is_made.wait(60)
    assert list(reading) == [2]


def test_an_error_comes_after_the_items_before_it():
    reading = ahead(1 // each for each in (1, 1, 0, 1))
    assert list(itertools.islice(reading, 2)) == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(reading)


def test_a_caller_that_stops_ends_the_reading():
    numbers = itertools.count()
    reading = ahead(threading.current_thread() for _ in numbers)
    thread = next(reading)
    reading.close()
    thread.join(60)
    assert not thread.is_alive()
    assert next(numbers) <= 3


def test_calls_run_in_order_and_have_ended_with_the_block():
    done = []
    with behind() as start:
        for number in range(500):
            start(done.append, number)
    assert done == list(range(500))


@pytest.mark.parametrize("numbers", [(1, 0), (1, 0, 1, 1)])
def test_no_call_follows_one_that_failed(numbers):
    done = []

    def run():
        with behind() as start:
            for number in numbers:
                start(lambda each: done.append(1 // each), number)

    with pytest.raises(ZeroDivisionError):
        run()
    assert done == [1]
