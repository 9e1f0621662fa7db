"""Dataclasses as Typer commands, so that a flag is declared once for all the commands that have it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, field, fields, is_dataclass
from importlib import import_module
from typing import Any

import typer


def make_option(help_text: str, metavar: str | None = None, default: object = None, **settings: Any) -> Any:
    """A dataclass field for an option. `settings` are `flag`, and further keywords of `typer.Option`."""
    return field(default=default, metadata={"help": help_text, "metavar": metavar, **settings})


def make_argument(help_text: str, metavar: str, default: object = MISSING) -> Any:
    """A dataclass field for a positional argument."""
    return field(default=default, metadata={"help": help_text, "metavar": metavar, "is_argument": True})


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def make_command(name: str, command_class: Any) -> Callable[..., None]:
    """A function with a parameter for each field, which calls `run_command` of the module `name`."""

    def run_command(**values: object) -> None:
        import_module(f".{name}", __package__).run_command(_build_group(command_class, values))

    parameters = list(_iterate_parameters(command_class))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__doc__ = command_class.__doc__
    return run_command


def _iterate_parameters(group_class: Any) -> Iterator[inspect.Parameter]:
    """Yield a Typer parameter for each field, also of the fields that are themselves dataclasses."""
    for item in fields(group_class):
        if is_dataclass(item.type):
            yield from _iterate_parameters(item.type)
            continue
        settings = {"rich_help_panel": getattr(group_class, "panel", None), **item.metadata}
        default = ... if item.default is MISSING else item.default
        if settings.pop("is_argument", False):
            info = typer.Argument(default, **settings)
        else:
            # Without an explicit flag, Typer adds --no-NAME, which only a default of True needs.
            flags = [] if default is True else [settings.pop("flag", format_flag(item.name))]
            info = typer.Option(default, *flags, **settings)
        yield inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=item.type)


def _build_group(group_class: Any, values: Mapping[str, object]) -> Any:
    arguments = {}
    for item in fields(group_class):
        arguments[item.name] = (
            _build_group(item.type, values) if is_dataclass(item.type) else values[item.name]
        )
    return group_class(**arguments)
