"""Convolt's exceptions, by ONNX Runtime's names."""

from convolt import _errors

Fail = RuntimeException = EngineError = _errors.Error
InvalidArgument = NotFound = _errors.InvalidArgument
InvalidProtobuf = InvalidGraph = NoModel = _errors.InvalidModel
NotImplemented = _errors.Unsupported
NoSuchFile = _errors.FileError
EPFail = DeviceReset = _errors.DeviceError


class ModelLoaded(_errors.Error):
    """Never raised."""


ModelLoadCanceled = ModelRequiresCompilation = ModelLoaded
