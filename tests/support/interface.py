"""The public interface: commands, and the names in ``__all__`` with their members."""

import inspect
from enum import EnumType
from importlib import import_module
from typing import get_args, get_type_hints

import typer

from hubbub.cli.main import app

PACKAGES = "asr dialogue diarization features formats gcn lm report scoring training"


def commands(group=None, prefix="hubbub"):
    for name, command in sorted((group or typer.main.get_command(app)).commands.items()):
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def is_option(parameter):
    return parameter.param_type_name == "option"


def choices(command, parameter):
    hint = get_type_hints(command.callback.__wrapped__)[parameter.name]
    return [e.value for kind in (hint, *get_args(hint)) if isinstance(kind, EnumType) for e in kind]


def names():
    for package in (import_module(f"hubbub.{name}") for name in PACKAGES.split()):
        for name in package.__all__:
            yield f"{package.__name__}.{name}", (thing := getattr(package, name))
            for own, member in vars(thing).items() if inspect.isclass(thing) else ():
                if own[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
                    yield f"{package.__name__}.{name}.{own}", member


def parameters(thing):
    found = [] if isinstance(thing, property) else inspect.signature(thing).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self"]


def signature(thing):
    return "" if isinstance(thing, property) else str(inspect.Signature(parameters(thing)))


def promises():
    """A line for each thing that a user's program may rely on."""
    for name, thing in names():
        yield f"{name} needs {[p.name for p in parameters(thing) if p.default is p.empty]}"
        for place, each in enumerate(parameters(thing)):
            yield f"{name} {'*' if each.kind == each.KEYWORD_ONLY else place} {each}"
    for name, command in commands():
        yield f"{name} needs {[p.opts[0] for p in command.params if p.required]}"
        for p in command.params:
            yield from (f"{name} {flag}" for flag in (*p.opts, *p.secondary_opts))
            yield from (f"{name} {p.opts[0]}={each}" for each in choices(command, p))
