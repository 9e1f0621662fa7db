"""Sets Triton up to run the kernels' own source on NumPy arrays, on a machine without a GPU."""

import os
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec

from xkmeans.runtime.backends import probe_backend


@cache
def start_interpreter():
    """Why the interpreter cannot run, or None. Triton reads the variable once, when it is imported."""
    if probe_backend("cupy").usable:
        return "the kernels are compiled here, so they cannot be interpreted too"
    if find_spec("triton") is None or tuple(map(int, version("triton").split(".")[:2])) < (3, 8):
        return "no Triton 3.8 or later"
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import interpreter

    # Half of its time goes on patching itself in again at each call, and on checks that it never reports.
    patch_language = interpreter._patch_lang
    permanent_scope = interpreter._LangPatchScope()
    interpreter._patch_lang = cache(lambda function: patch_language(function) and permanent_scope)
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)
    return None
