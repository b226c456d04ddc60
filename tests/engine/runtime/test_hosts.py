"""Hosts exchange plain values, and never run what another host sends."""

import io
import pickle

import numpy as np
import pytest

import jreg
from jreg._engine.runtime.hosts import Hosts
from tests.hardware import on_hosts


def test_nested_values_and_arrays_arrive_whole():
    def value(index):
        arrays = [np.eye(2, dtype=np.int8) * index, np.zeros((0, 3)), np.array([True])]
        return {"arrays": arrays, "plain": (None, "é", 2**70, -np.inf), "scalar": np.float32(index)}

    for gathered in on_hosts(3, lambda own: own.hosts.gather(value(own.hosts.index))):
        for index, found in enumerate(gathered):
            assert found["plain"] == [None, "é", 2**70, -np.inf]
            assert repr(found["scalar"]) == repr(np.float32(index))
            for ours, theirs in zip(found["arrays"], value(index)["arrays"], strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_first_hosts_error_reaches_every_host():
    def fail():
        raise jreg.CheckpointError("damaged")

    def call(hardware):
        with pytest.raises(jreg.CheckpointError, match="damaged"):
            hardware.hosts.from_first(fail)

    on_hosts(2, call)


@pytest.mark.parametrize("inside_an_array", [False, True])
def test_a_pickle_from_another_host_is_not_run(tmp_path, inside_an_array):
    class Touching:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    array = io.BytesIO()
    np.save(array, np.array([Touching()]), allow_pickle=True)
    sent = b'{"npy": null}\n' + array.getvalue() if inside_an_array else pickle.dumps(Touching())

    class Pickling(Hosts):
        def exchange(self, message):
            return [message, sent]

    with pytest.raises(ValueError, match=r"allow_pickle|decode"):
        Pickling(0, 2).gather(1)
    assert not (tmp_path / "ran").exists()
