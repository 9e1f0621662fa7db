"""xkmeans compile"""

from typing import Annotated

import typer

from . import terminal


def run_compile(
    input_types: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TYPE]...",
            help="Dtypes such as float16. By default: float32 float64 sparse-float32 sparse-float64.",
        ),
    ] = None,
) -> None:
    """Compile the CPU kernels now, as for a container image, so that the first fit uses them."""
    from ..api.compilation import DEFAULT_INPUT_TYPES, check_input_type, compile_kernels

    for input_type in input_types or ():
        check_input_type(input_type)
    for input_type in input_types or DEFAULT_INPUT_TYPES:
        with terminal.show_spinner(f"Compiling the kernels for {input_type}"):
            directory = compile_kernels(input_type)
        terminal.print_line(f"The kernels for {input_type} are in {directory}")
