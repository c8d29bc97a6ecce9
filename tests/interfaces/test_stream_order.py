"""A run is ordered with its inputs' own streams, both ways.

The double runs queued work only when it is waited for, so there a missing wait always shows.
"""

from types import SimpleNamespace

import numpy as np
import pytest

import convolt

from .common import difference, identity
from .streams import SLOW_CYCLES, Stream, address_of, import_with_gpu, ready_array

A = np.arange(8, dtype=np.float32).reshape(2, 4)


def interface_of(array, stream, **changes):
    fields = {"shape": array.shape, "typestr": array.dtype.str, "version": 3, "stream": stream.ptr}
    fields["data"] = address_of(array), False
    return SimpleNamespace(__cuda_array_interface__=fields | changes, array=array)


def by_dlpack(array, stream):
    """As CuPy's arrays do, it has both protocols."""

    def lend(stream, own=stream):
        own.synchronize()
        return array.__dlpack__(stream=-1)

    lender = interface_of(array, stream)
    lender.__dlpack__, lender.__dlpack_device__ = lend, array.__dlpack_device__
    return lender


def lent_out(array, stream):
    array.__dlpack__(stream=stream.ptr)
    return array


@pytest.mark.parametrize("named_stream", [False, True])
@pytest.mark.parametrize("form", [interface_of, by_dlpack, lent_out])
def test_a_run_comes_between_two_writes_to_its_input(device, form, named_stream):
    session = device.session(difference())
    own, other = Stream(session), Stream(session)
    a, b = ready_array(session, 0 * A), ready_array(session, A)
    feeds = {"a": form(a, own), "b": b}
    own.write(a, 3 * A)
    (less,) = session.run(["less"], feeds, stream=other if named_stream else None)
    own.write(a, 7 * A)
    own.synchronize()
    np.testing.assert_array_equal(less, 2 * A)


def test_preprocessing_comes_before_the_next_frame(device):
    session = device.session(identity([1, 1, 2, 4]), preprocess=convolt.Preprocess(scale=1))
    own, frame = Stream(session), ready_array(session, A.astype(np.uint8))
    (y,) = session.run(None, {"x": by_dlpack(frame, own)})
    own.write(frame, 0 * A)
    own.synchronize()
    assert isinstance(y, convolt.DeviceArray)
    np.testing.assert_array_equal(y, [[A]])


def test_a_copy_to_the_host_follows_the_borrower_s_writes(device):
    session = device.session(difference())
    own, array = Stream(session), ready_array(session, A)
    own.write(lent_out(array, own), -A)
    np.testing.assert_array_equal(array, -A)


def test_the_cuda_array_interface(device):
    session = device.session(identity(["n", "m"]))
    own, array = Stream(session), ready_array(session, A)
    taken = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    assert taken.__cuda_array_interface__["data"] == (address_of(array), False)
    np.testing.assert_array_equal(session.run(None, {"x": taken})[0], A, strict=True)
    for changes, cause in [
        ({"shape": (4, 2), "strides": (4, 16)}, "contiguous"),
        ({"typestr": "<c8", "shape": (2, 2)}, "a type that Convolt does not take"),
    ]:
        with pytest.raises(convolt.Error, match=cause):
            session.run(None, {"x": interface_of(array, own, **changes)})
    with pytest.raises(convolt.Error, match="but the session is on cpu"):
        convolt.InferenceSession(identity([2, 4]), "cpu").run(None, {"x": taken})


@pytest.mark.parametrize("named_stream", [False, True])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_write_does_not_overtake_a_run_on_a_busy_card(library, named_stream):
    torch, module = import_with_gpu("torch"), import_with_gpu(library)
    session = convolt.InferenceSession(difference(), "cuda")
    other = torch.cuda.Stream() if named_stream else None
    if library == "torch":
        own, a = torch.cuda.stream(torch.cuda.Stream()), torch.ones(1000, 4, device="cuda")
    else:
        own, a = module.cuda.Stream(non_blocking=True), module.ones((1000, 4), np.float32)

    for cycles in (1, 1, SLOW_CYCLES):  # the first use of a kernel or of new memory waits
        a[...] = 1
        torch.cuda.synchronize()
        with torch.cuda.stream(other or torch.cuda.default_stream()):
            torch.cuda._sleep(cycles)
        with own:
            (more,) = session.run(["more"], {"a": a, "b": a}, stream=other)
            a[...] = 5
        torch.cuda.synchronize()
        assert (more.numpy() == 2).all()


def test_a_run_takes_its_input_s_stream():
    torch = import_with_gpu("torch")
    session = convolt.InferenceSession(difference(), "cuda")
    a, own = torch.ones(1000, 4, device="cuda"), torch.cuda.Stream()
    for cycles in (1, 1, SLOW_CYCLES):
        torch.cuda.synchronize()
        torch.cuda._sleep(cycles)
        with torch.cuda.stream(own):
            session.run(["more"], {"a": a, "b": a})
        own.synchronize()
    assert not torch.cuda.default_stream().query()
