"""The package's exceptions."""


class Error(RuntimeError):
    """A bad model, input, option or device. The message names the cause."""

    __module__ = "convolt"


class InvalidArgument(Error, ValueError):
    """A wrong shape, type, name or option."""

    __module__ = "convolt"


class InvalidModel(Error):
    """The model's file is damaged or inconsistent."""

    __module__ = "convolt"


class Unsupported(Error):
    """The model uses an operator, attribute value or type that Convolt does not run."""

    __module__ = "convolt"


class FileError(Error):
    """A file cannot be read or written."""

    __module__ = "convolt"


class DeviceError(Error):
    """A GPU's driver or compiler is missing, or has failed."""

    __module__ = "convolt"
