"""OrtValue and IOBinding, on each device, and on ONNX Runtime as the judge of the tests."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import convolt
from support import Net

from .common import difference
from .streams import SLOW_CYCLES, Stream, import_with_gpu

A = np.arange(8, dtype=np.float32).reshape(2, 4)


def place_of(session):
    kind, _, number = getattr(session, "device", "cpu").partition(":")
    return (kind, int(number)) if number else ("cpu", 0)


def bind_addresses(runtime, session):
    place = place_of(session)
    a, less = (runtime.OrtValue.ortvalue_from_numpy(A.copy(), *place) for _ in range(2))
    b, more = np.ones_like(A), np.empty_like(A)
    binding = session.io_binding()
    binding.bind_input("a", *place, np.float32, a.shape(), a.data_ptr())
    binding.bind_input("b", "cpu", 0, TensorProto.FLOAT, b.shape, b.ctypes.data)
    binding.bind_output("more", "cpu", 0, np.float32, more.shape, more.ctypes.data)
    binding.bind_output("less", *place, np.float32, less.shape(), less.data_ptr())
    for factor in (2, 3):
        a.update_inplace(factor * A)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        np.testing.assert_array_equal([more, less.numpy()], [factor * A + 1, factor * A - 1])
    assert [value.data_ptr() for value in binding.get_outputs()] == [
        more.ctypes.data,
        less.data_ptr(),
    ]
    copies = binding.copy_outputs_to_cpu()
    np.testing.assert_array_equal(copies, [3 * A + 1, 3 * A - 1])
    assert not np.shares_memory(copies[0], more)


def let_the_run_allocate(runtime, session):
    place, binding = place_of(session), runtime.IOBinding(session)
    binding.bind_cpu_input("a", A)
    binding.bind_cpu_input("b", np.ones_like(A))
    binding.bind_output("less", *place)
    binding.bind_output("more")
    session.run_with_iobinding(binding)
    less, more = binding.get_outputs()
    assert (less.device_name(), more.device_name()) == (place[0], "cpu")

    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("a", more)
    binding.bind_ortvalue_input("b", less)
    target = runtime.OrtValue.ortvalue_from_shape_and_type([2, 4], np.float32, *place)
    binding.bind_ortvalue_output("less", target)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(target.numpy(), np.full_like(A, 2))


def run_with_values(runtime, session):
    value = runtime.OrtValue.ortvalue_from_numpy(A, *place_of(session))
    described = value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes()
    assert described == ([2, 4], "tensor(float)", TensorProto.FLOAT, 32)
    assert value.is_tensor() and value.has_value() and not value.is_sparse_tensor()
    (more,) = session.run_with_ort_values(["more"], {"a": value, "b": value})
    assert more.device_name() == "cpu"
    (less,) = session.run(["less"], {"a": more, "b": value})
    assert isinstance(less, np.ndarray)
    np.testing.assert_array_equal(less, A)
    np.testing.assert_array_equal(np.asarray(runtime.OrtValue.from_dlpack(A)), A)


uses = pytest.mark.parametrize("use", [bind_addresses, let_the_run_allocate, run_with_values])


@uses
def test_on_convolt(device, use):
    use(convolt, device.session(difference()))


@uses
def test_on_onnxruntime(use):
    use(onnxruntime, onnxruntime.InferenceSession(difference()))


def test_an_output_may_overwrite_an_input(device):
    session = device.session(difference())
    a, b = (convolt.OrtValue.ortvalue_from_numpy(x, *place_of(session)) for x in (3 * A, A.copy()))
    binding = session.io_binding()
    for name, output, value in [("a", "less", a), ("b", "more", b)]:
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(output, value)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([a.numpy(), b.numpy()], [2 * A, 4 * A])


@pytest.mark.parametrize(
    "wrong", [np.ones((4, 2), "f4"), np.ones((1, 4), "f4"), np.ones((2, 4), "i4")]
)
def test_a_buffer_that_does_not_fit_is_left_alone(device, wrong):
    session = device.session(difference())
    binding = session.io_binding()
    target = convolt.OrtValue.ortvalue_from_numpy(wrong, *place_of(session))
    binding.bind_cpu_input("a", A)
    binding.bind_cpu_input("b", A)
    binding.bind_ortvalue_output("less", target)
    with pytest.raises(convolt.InvalidArgument, match=r"'less'.*cannot hold float32 \[2, 4\]"):
        session.run_with_iobinding(binding)
    assert (target.numpy() == 1).all()


def test_bad_bindings_name_the_cause():
    session, other = (convolt.InferenceSession(difference(), "cpu") for _ in range(2))
    binding = session.io_binding()
    for attempt, cause in [
        (lambda: binding.bind_cpu_input("c", A), "no input 'c'"),
        (lambda: binding.bind_output("sum"), "no output 'sum'"),
        (lambda: binding.bind_output("less", "cuda"), "on cuda:0, but the session is on cpu"),
        (lambda: binding.bind_output("less", "dml"), "not 'dml'"),
        (lambda: binding.bind_output("less", buffer_ptr=A.ctypes.data), "a type and a shape"),
        (lambda: binding.bind_input("a", "cpu", 0, np.float32, [2, 4], 0), "null"),
        (lambda: binding.bind_input("a", "cpu", 0, TensorProto.STRING, [0], 0), "element type 8"),
        (lambda: session.run_with_iobinding(binding), "no output is bound"),
        (lambda: other.run_with_iobinding(binding), "another session"),
        (lambda: (binding.bind_output("less"), binding.get_outputs()), "no run has made"),
        (lambda: session.run_with_iobinding(binding), "'a' is missing"),
    ]:
        with pytest.raises(convolt.InvalidArgument, match=cause):
            attempt()
    with pytest.raises(convolt.Unsupported, match="bfloat16 on a GPU"):
        binding.bind_input("a", "cuda", 0, TensorProto.BFLOAT16, [2, 4], 256)


def test_synchronize_inputs_waits_for_every_stream(device):
    session = device.session(difference())
    stream, array = Stream(session), session.to_device(A)
    binding = session.io_binding()
    address = convolt.OrtValue.from_dlpack(array).data_ptr()
    for name in "ab":
        binding.bind_input(name, *place_of(session), np.float32, A.shape, address)
    binding.bind_output("more")
    stream.write(array, -A)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-2 * A])


def test_torch_s_addresses_are_used_on_its_current_stream():
    torch = import_with_gpu("torch")
    session = convolt.InferenceSession(difference(), "cuda")
    a, more, less = torch.zeros(3, 1000, 4, device="cuda")
    binding = session.io_binding()
    binding.bind_input("a", "cuda", 0, np.float32, a.shape, a.data_ptr())
    binding.bind_ortvalue_input("b", convolt.OrtValue.from_dlpack(a))
    binding.bind_output("more", "cuda", 0, np.float32, more.shape, more.data_ptr())
    binding.bind_ortvalue_output("less", convolt.OrtValue.from_dlpack(less.fill_(1)))
    torch.cuda.synchronize()
    for fill, cycles in [(1, 1), (2, 1), (3, SLOW_CYCLES)]:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(cycles)
            a.fill_(fill)
            session.run_with_iobinding(binding)
        assert (more == 2 * fill).all() and not less.any()
    shared = torch.as_tensor(session.to_device(A), device="cuda")
    np.testing.assert_array_equal(shared.cpu(), A)


def test_later_runs_write_host_buffers_as_the_first_does():
    net = Net()
    x = net.input([3, 3], ["rows", 3])
    session = convolt.InferenceSession(net.output(net.op("Transpose", x)).serialize(), "cpu")
    (source,), (result,) = session.get_inputs(), session.get_outputs()
    square = np.arange(9, dtype=np.float32).reshape(3, 3)
    buffer, binding = np.zeros_like(square), session.io_binding()
    binding.bind_output(result.name, "cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)
    for fed in (square, 2 * square, buffer):
        expected = fed.T.copy()
        binding.bind_cpu_input(source.name, fed)
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(buffer, expected)
    for rows in (2, 4):
        binding.bind_cpu_input(source.name, np.ones((rows, 3), np.float32))
        with pytest.raises(convolt.InvalidArgument, match="cannot hold"):
            session.run_with_iobinding(binding)
