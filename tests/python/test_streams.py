"""How long a call on the group's own stream keeps its tensors. Mocks stand in for CUDA."""

import contextlib
import weakref
from unittest.mock import Mock

import pytest
import torch

from tutti._batch import Batch
from tutti._work import StreamWork


class Buffer:
    is_cuda = True

    def __init__(self, recorded):
        self.record_stream = recorded.append


@pytest.fixture
def call(monkeypatch):
    """Launches a call. Gives its work, a weak reference to its buffer, and the streams recorded on that."""
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)

    def launch():
        recorded = []
        batch = Batch(Mock(), torch.device("cuda", 0), Mock(), blocking=False)
        batch.buffers.append(Buffer(recorded))
        buffer = weakref.ref(batch.buffers[0])
        work = StreamWork(batch, limit=1)
        work.launch()
        return work, buffer, recorded

    return launch


def test_a_tensor_is_held_until_the_wait_and_no_stream_is_recorded(call):
    work, buffer, recorded = call()
    assert buffer() is not None
    work.wait()
    assert buffer() is None
    del work
    assert recorded == []


def test_the_stream_is_recorded_if_nobody_waits(call):
    work, buffer, recorded = call()
    stream = work.batch.stream
    del work
    assert buffer() is None
    assert recorded == [stream]


def test_the_stream_is_recorded_if_another_stream_than_the_callers_waits(call):
    work, buffer, recorded = call()
    torch.cuda.current_stream.return_value = Mock()
    work.wait()
    assert buffer() is None
    assert recorded == [work.batch.stream]
