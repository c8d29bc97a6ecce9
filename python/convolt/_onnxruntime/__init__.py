"""ONNX Runtime's Python interface, over the extension. docs/onnxruntime.md says what differs."""


def install_as_onnxruntime() -> None:
    """From now on in this process, `import onnxruntime` and its submodules give Convolt.

    Call it before importing the packages that use ONNX Runtime. That need not be installed.
    """
    from convolt._onnxruntime import swap  # it takes as long to import as the rest of the package

    swap.install()
