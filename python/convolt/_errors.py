"""The package's exceptions."""


class Error(RuntimeError):
    """A bad model, input, option or device. The message names the cause."""

    __module__ = "convolt"


class Unsupported(Error):
    """The model uses an operator, attribute value or type that Convolt does not run."""

    __module__ = "convolt"
