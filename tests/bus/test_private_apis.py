"""Faust's and aiokafka's private names are all used in one module, and they all still exist.

Python would not complain about an override, or an assignment, whose name the library no longer reads.
"""

import ast
import functools
import inspect
import textwrap

import faust
import pytest
from aiokafka import AIOKafkaConsumer, conn
from aiokafka.consumer import fetcher, group_coordinator, subscription_state
from aiokafka.producer.message_accumulator import BatchBuilder
from faust.assignor import PartitionAssignor
from faust.tables.recovery import Recovery
from faust.transport.drivers import aiokafka as faust_kafka

from tailsift.bus import private_apis
from tests.conftest import ROOT

BUS = ROOT / "streams" / "tailsift" / "bus"
# The names without an underscore belong to objects that can be reached only through a private name.
USED = {
    AIOKafkaConsumer: "_coordinator _fetcher _subscription",
    BatchBuilder: "_build _closed _relative_offset _set_producer_state",
    fetcher.Fetcher: "_closed _prefetch_backoff _records error_future fetched_records",
    fetcher.FetchResult: "_partition_records",
    fetcher.PartitionRecords: "_consumer_record _records",
    group_coordinator.GroupCoordinator: "check_errors",
    subscription_state.SubscriptionState: "fetch_context subscription",
    subscription_state.Subscription: "assignment",
    subscription_state.Assignment: "active state_value tps",
    subscription_state.TopicPartitionState: "has_valid_position lso pause position resume timestamp",
    faust.App: "_create_directories _new_transport",
    faust_kafka.Consumer: "_getmany _new_consumer_thread _read_offset _thread _to_message",
    faust_kafka.AIOKafkaConsumerThread: "Worker _create_worker_consumer _ensure_consumer thread_loop",
    PartitionAssignor: "_get_copartitioned_groups",
    Recovery: "_generation_id active_tps signal_recovery_start",
}
OVERRIDES = {
    private_apis.WrittenBatch: "_build _set_producer_state",
    private_apis.FetchApp: "_create_directories _new_transport",
    private_apis.CopartitionAssignor: "_get_copartitioned_groups",
    private_apis._Consumer: "_getmany _new_consumer_thread _to_message highwater on_partitions_assigned"
    " on_partitions_revoked seek_to_committed verify_event_path",
    private_apis._ConsumerThread: "_create_worker_consumer on_start",
    private_apis._DaemonThread: "start stop",
}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


@functools.cache
def members(cls):
    """Its attributes, and those that its own or inherited methods assign."""
    sources = [
        inspect.getsource(base)
        for base in cls.__mro__
        if base.__module__.startswith(("aiok", "faust", "mode"))
    ]
    nodes = [node for source in sources for node in ast.walk(ast.parse(textwrap.dedent(source)))]
    assigned = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    return set(dir(cls)) | assigned


@pytest.mark.parametrize("cls", USED, ids=lambda cls: cls.__name__)
def test_the_names_that_are_used_still_exist(cls):
    assert set(USED[cls].split()) - members(cls) == set()


@pytest.mark.parametrize("cls", OVERRIDES, ids=lambda cls: cls.__name__)
def test_each_override_has_the_parameters_of_the_method_that_it_replaces(cls):
    for name in OVERRIDES[cls].split():
        assert name in vars(cls)
        ours, theirs = (getattr(each, name) for each in (cls, cls.__base__))
        assert list(inspect.signature(ours).parameters) == list(inspect.signature(theirs).parameters), name
        assert inspect.iscoroutinefunction(ours) == inspect.iscoroutinefunction(theirs), name


def test_the_limit_that_is_raised_is_still_read():
    assert "limit=READER_LIMIT" in inspect.getsource(conn)


def test_every_private_name_in_the_module_is_listed_here():
    nodes = list(ast.walk(ast.parse((BUS / "private_apis.py").read_bytes())))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    assert set(filter(is_private, names)) == set(filter(is_private, " ".join(USED.values()).split()))


def test_no_other_module_uses_a_private_name():
    """It may use its own, on `self`, but not in a class that extends one of Faust's. `_replace` is public."""
    found = []
    for path in sorted(set(BUS.rglob("*.py")) - {BUS / "private_apis.py"}):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                found.append((path.name, node.attr))
            elif isinstance(node, ast.ClassDef) and "faust" in " ".join(map(ast.unparse, node.bases)):
                found += [
                    (path.name, getattr(each, "attr", getattr(each, "name", ""))) for each in ast.walk(node)
                ][1:]
    assert found
    assert [(file, name) for file, name in found if is_private(name) and name != "_replace"] == []
