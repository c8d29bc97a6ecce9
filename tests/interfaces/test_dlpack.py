"""Arrays by DLPack. The tests with PyTorch and CuPy on a GPU skip where there is none."""

import gc
import weakref

import numpy as np
import pytest

import convolt

from .common import difference, identity
from .streams import SLOW_CYCLES, import_with_gpu

A = np.arange(8, dtype=np.float32).reshape(2, 4)


class Lender:
    """Shows an array through the protocol alone, as another library's would be."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_outputs_stay_on_the_device_and_feed_other_runs(device):
    session, other = device.session(difference()), device.session(difference())
    lender = Lender(session.to_device(A))
    less, more = session.run(None, {"a": lender, "b": np.ones_like(A)})
    assert lender.streams == [1 if device.is_gpu else None]
    assert isinstance(less, convolt.DeviceArray if device.is_gpu else np.ndarray)
    assert (less.shape, less.dtype) == (A.shape, A.dtype)
    (twice,) = other.run(["more"], {"a": less, "b": Lender(more)})
    del session, other, less, more, lender
    gc.collect()
    np.testing.assert_array_equal(np.asarray(twice), 2 * A)


def test_queued_runs_keep_their_inputs_and_outputs_apart(device):
    session = device.session(difference())
    results = [
        session.run(["less"], {"a": session.to_device(A * i), "b": session.to_device(A)})[0]
        for i in range(6)
    ]
    np.testing.assert_array_equal(list(map(np.asarray, results)), [A * i - A for i in range(6)])


def test_inputs_are_let_go_once_the_run_is_done(device):
    session = device.session(difference())
    host = A.copy()
    alive = weakref.ref(host)
    np.asarray(session.run(None, {"a": session.to_device(A), "b": host})[0])
    del host
    session.run(None, {"a": A, "b": A})
    assert alive() is None


@pytest.mark.parametrize("dtype", ["bfloat16", "int4"])
def test_types_that_numpy_lacks_stay_themselves_on_the_device(device, dtype):
    session, x = device.session(identity([2, 4], dtype)), (A - 4).astype(dtype)
    (y,) = session.run(None, {"x": session.to_device(x)})
    assert y.dtype == x.dtype
    np.testing.assert_array_equal(np.asarray(y), x, strict=True)


def test_a_gpu_array_is_refused_where_it_cannot_be_read(device):
    if not device.is_gpu:
        pytest.skip("needs a GPU or its double")
    array = device.session(difference()).to_device(A)
    with pytest.raises(convolt.Error, match="but the session is on cpu"):
        convolt.InferenceSession(difference(), "cpu").run(None, {"a": array, "b": A})
    with pytest.raises(BufferError):
        memoryview(array)
    assert "dltensor_versioned" in repr(array.__dlpack__(max_version=(1, 0)))


def test_torch_tensors_on_the_host():
    torch = pytest.importorskip("torch")
    session = convolt.InferenceSession(difference(), "cpu")
    a = torch.tensor(A, requires_grad=True)
    (less,) = session.run(["less"], {"a": a, "b": torch.ones(4, 2).T})
    np.testing.assert_array_equal(less, A - 1)
    with pytest.raises(convolt.Error, match="'b' has a type"):
        session.run(None, {"a": a, "b": a.to(torch.complex64)})


@pytest.mark.parametrize("shared_stream", [True, False])
def test_torch_runs_are_ordered_without_waiting(shared_stream):
    torch = import_with_gpu("torch")
    session = convolt.InferenceSession(difference(), "cuda")
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    stream = producer if shared_stream else torch.cuda.Stream()

    def queue(cycles):
        with torch.cuda.stream(producer):
            torch.cuda._sleep(cycles)
            a = torch.full((1000, 4), float(cycles), device="cuda")
            (more,) = session.run(["more"], {"a": a, "b": a}, stream=stream)
            del a  # were the run not holding it, the next tensor would take its memory
            torch.zeros((1000, 4), device="cuda")
        with torch.cuda.stream(consumer):
            return torch.from_dlpack(more) / cycles

    for _ in range(3):  # the first use of a kernel or of new memory waits for the card
        queue(1)
    torch.cuda.synchronize()
    result = queue(SLOW_CYCLES)
    assert not producer.query()
    torch.cuda.synchronize()
    torch.testing.assert_close(result, torch.full_like(result, 2))


def test_an_output_outlasts_its_readers_queued_work():
    torch = import_with_gpu("torch")
    session = convolt.InferenceSession(identity(["n", 4]), "cuda")
    ones, zeros = torch.ones(1000, 4, device="cuda"), torch.zeros(1000, 4, device="cuda")
    (output,) = session.run(None, {"x": ones})
    with torch.cuda.stream(torch.cuda.Stream()):
        copy = torch.empty_like(ones)
        torch.cuda._sleep(SLOW_CYCLES)
        copy.copy_(torch.from_dlpack(output))
    del output
    later = [session.run(None, {"x": zeros}) for _ in range(4)]
    torch.cuda.synchronize()
    assert copy.all() and not np.asarray(later[0][0]).any()


def test_torch_shares_memory_and_takes_any_strides():
    torch = import_with_gpu("torch")
    session = convolt.InferenceSession(identity(["n", 3, 4, 5]), "cuda")
    x = torch.randn(2, 3, 4, 5, device="cuda").to(memory_format=torch.channels_last)
    (output,) = session.run(None, {"x": x})
    assert torch.from_dlpack(output).data_ptr() == torch.from_dlpack(output).data_ptr()
    assert torch.equal(torch.from_dlpack(output), x)

    frame = torch.randint(256, (9, 11, 3), dtype=torch.uint8, device="cuda")[2:6, 1:6]
    batch = torch.from_dlpack(session.preprocess(frame))
    torch.testing.assert_close(batch[0], frame.permute(2, 0, 1) / 255)


def test_cupy_arrays_on_a_stream():
    cupy = import_with_gpu("cupy")
    session = convolt.InferenceSession(difference(), "cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        feeds = {"a": cupy.asarray(A), "b": cupy.ones((4, 2), np.float32).T}
        (less,) = session.run(["less"], feeds, stream=stream)
        np.testing.assert_array_equal(cupy.from_dlpack(less).get(), A - 1)


def test_an_output_keeps_the_cupy_stream_that_took_it():
    cupy = import_with_gpu("cupy")
    (output,) = convolt.InferenceSession(identity([2, 4]), "cuda").run(None, {"x": cupy.asarray(A)})
    with cupy.cuda.Stream(non_blocking=True) as stream:
        np.testing.assert_array_equal(cupy.from_dlpack(output).get(), A)
    alive = weakref.ref(stream)
    del stream
    assert alive() is not None
