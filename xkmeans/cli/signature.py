"""Dataclasses as groups of Typer parameters, so that a flag is declared once for all its commands."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import TypeVar

Result = TypeVar("Result")


def expand_parameter_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that Typer sees the fields of each dataclass parameter as separate parameters."""

    @functools.wraps(command)
    def run_command(**values: object) -> None:
        _call_with_groups(command, values)

    parameters = list(_flatten_parameters(command))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _flatten_parameters(function: Callable[..., object]) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            yield from _flatten_parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)


def _call_with_groups(function: Callable[..., Result], values: Mapping[str, object]) -> Result:
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        is_group = isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
        arguments[name] = _call_with_groups(parameter.annotation, values) if is_group else values[name]
    return function(**arguments)
