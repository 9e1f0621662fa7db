"""xkmeans compile"""

from ..api.compilation import DEFAULT_INPUT_TYPES, check_input_type, compile_kernels
from . import terminal
from .commands import CompileCommand


def run_command(command: CompileCommand) -> None:
    input_types = command.input_types or DEFAULT_INPUT_TYPES
    for input_type in input_types:
        check_input_type(input_type)
    for input_type in input_types:
        with terminal.show_spinner(f"Compiling the kernels for {input_type}"):
            directory = compile_kernels(input_type)
        terminal.print_line(f"The kernels for {input_type} are in {directory}")
