"""Writes the listing of the public surface: `python tests/support/surface.py [FILE]`.

It needs a process of its own, since a program may add operators and primitives, and since the
extras are replaced by stand-ins so that the listing is the same with them and without.
"""

import ast
import enum
import functools
import importlib
import inspect
import re
import sys
import textwrap
from collections import defaultdict, deque
from pathlib import Path
from unittest import mock

LISTING = Path(__file__).parents[1] / "public_surface.txt"
HEADER = """\
# All that is public, as tests/support/surface.py lists it. A class also has the members of the
# bases that it names, and a parameter with a dot is an attribute too. `…` is a default that is no
# literal. `from x: *` takes the functions and classes of x. An `absent` name only refuses.
"""
# Listing the parent of the second would need PyTorch, so no `__all__` leads there.
ROOTS = ["tensormill", "tensormill.frontend.torch"]
# A thing with several paths is described under the first of these packages that has it.
HOMES = [
    "runtime",
    "ir",
    "tir",
    "te",
    "relax",
    "topi",
    "meta_schedule",
    "relay",
    "autotvm",
    "script",
]
ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
PROTOCOLS = {
    f"__{name}__"
    for name in [
        *ARITHMETIC,
        *(f"r{name}" for name in ARITHMETIC),
        *re.findall(r"\w+", "neg invert lt le gt ge int float index array dlpack buffer"),
        *re.findall(r"\w+", "call enter getitem setitem delitem contains iter next len"),
    ]
}


class StandIns:
    """Finds a mock for each module of the extras that a public module imports."""

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("jinja2", "safetensors", "sympy", "tokenizers", "torch"):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return mock.MagicMock(__path__=[], __spec__=spec, __version__="99.0")

    def exec_module(self, module):
        pass


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("tensormill")


def public_names(module):
    """Its `__all__`. One of TVM's longer paths has none, and repeats names of its package."""
    if hasattr(module, "__all__"):
        return sorted(module.__all__)
    package = sys.modules.get(module.__name__.rpartition(".")[0])
    if not hasattr(package, "__all__") or not hasattr(module, "__file__"):
        return []
    offered = set(package.__all__) - vars(module).keys()
    defined = {
        name
        for name, value in vars(module).items()
        if name in package.__all__ and getattr(value, "__module__", None) == module.__name__
    }
    return sorted(defined | {name for name in offered if is_shared(name, module, package)})


def is_shared(name, module, package):
    value = getattr(module, name, None)
    return value is getattr(package, name) and not inspect.ismodule(value)


def is_alias(child):
    module, path = child
    return module.__name__.rpartition(".")[2] != path.rpartition(".")[2]


def public_modules():
    """Each public module, under its own name or else its shortest alias, sorted."""
    paths, waiting = {}, deque((importlib.import_module(root), root) for root in ROOTS[:1])
    while waiting:
        module, path = waiting.popleft()
        is_known = module in paths
        if not is_known or path == module.__name__:
            paths[module] = path.removeprefix("tensormill").lstrip(".")
        if is_known:
            continue
        named = [(getattr(module, name), f"{path}.{name}") for name in public_names(module)]
        children = [each for each in named if inspect.ismodule(each[0])]
        waiting += sorted(children, key=is_alias)
        waiting += ((importlib.import_module(x), x) for x in ROOTS if x.rpartition(".")[0] == path)
    return dict(sorted(paths.items(), key=lambda item: item[1]))


def literal(value):
    if isinstance(value, enum.Enum):
        return value.name
    if type(value) in (tuple, list):
        return f"({', '.join(map(literal, value))})"
    return repr(value) if value is None or type(value) in (bool, int, float, str) else "…"


class Verbatim(str):
    __repr__ = str.__str__


def parameters(function, is_method=False):
    if not inspect.isroutine(function) and not isinstance(function, functools.partial):
        function = function.__call__  # which Python 3.11 misreads when it is static
    shown = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else Verbatim(literal(each.default)),
        )
        for each in inspect.signature(function).parameters.values()
    ]
    is_bound = is_method and shown and shown[0].kind != shown[0].VAR_POSITIONAL
    return str(inspect.Signature(shown[bool(is_bound) :], __validate_parameters__=False))


@functools.cache
def assigned_attributes(module):
    """For each class of a module, the attributes that its methods give to `self`."""
    tree = ast.parse(Path(sys.modules[module].__file__).read_text())
    return {
        cls.name: {
            each.attr
            for each in ast.walk(cls)
            if isinstance(each, ast.Attribute)
            and isinstance(each.ctx, ast.Store)
            and getattr(each.value, "id", None) == "self"
        }
        | {each.target.id for each in cls.body if isinstance(each, ast.AnnAssign)}
        for cls in tree.body
        if isinstance(cls, ast.ClassDef)
    }


def members(cls):
    """Each public member as it is listed. What Python's own classes give is left out."""
    from tensormill.base.surface import internal_members

    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        assigned = assigned_attributes(base.__module__).get(base.__name__, ())
        found |= {name: None for name in assigned if name not in found} | vars(base)
    listed = {}
    for name in sorted(found.keys() - internal_members(cls)):
        if name.startswith("_") and name not in PROTOCOLS:
            continue
        value, function = found[name], getattr(cls, name, None)
        if isinstance(value, enum.Enum):
            listed[name] = f"{name}={literal(value.value)}"
        elif isinstance(value, staticmethod | classmethod):
            listed[name] = name + parameters(function)
        elif inspect.isfunction(function) and name not in PROTOCOLS - {"__call__"}:
            listed[name] = name + parameters(function, is_method=True)
        else:
            listed[name] = name
    return listed


def constructor(cls):
    from tensormill.base.surface import internal_members

    if issubclass(cls, enum.Enum) or "__init__" in internal_members(cls):
        return ""
    for base in filter(is_ours, cls.__mro__):
        for name in ("__init__", "__new__"):
            if inspect.isfunction(function := getattr(base, name)) and name in vars(base):
                return parameters(function, is_method=True)
    return "()"


def paragraph(label, words, indent=""):
    """Breaks only between words, which may hold spaces themselves."""
    text = " ".join([*label.split(), *(word.replace(" ", "\0") for word in words)])
    lines = textwrap.wrap(
        text, 120, initial_indent=indent, subsequent_indent=f"{indent}  " if label else indent,
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip
    return [line.replace("\0", " ") for line in lines] if words else []


def class_lines(name, cls, homes):
    above = [base for base in cls.__mro__[1:] if id(base) in homes or base.__module__ == "builtins"]
    bases = [x for x in above[:-1] if not any(x in y.__mro__[1:] for y in above)]
    inherited = {text for base in bases for text in members(base).values()}
    made = constructor(cls)
    own = [text for text in members(cls).values() if text not in inherited]
    for field in [text for text in own if text.isidentifier()]:
        made, count = re.subn(rf"(^\(|, ){field}\b", rf"\1.{field}", made, count=1)
        own = [text for text in own if not (count and text == field)]
    names = [homes[id(x)][1] if id(x) in homes else x.__name__ for x in bases]
    head = f"class {name}{made}" + f": {', '.join(names)}" * bool(names)
    return [head, *paragraph("", own, "    ")]


def is_described(value):
    """A function or a class of ours, and not a constant or another name for one of Python's."""
    return callable(value) and (is_ours(value) or isinstance(value, functools.partial))


def identity(value):
    """A script's builders are wrappers of those in `tir`."""
    return id(getattr(value, "__wrapped__", value))


def homes_of(modules):
    """For each public function and class, the path and the name under which it is described."""

    def distance(path):
        package = path.partition(".")[0]
        return (HOMES.index(package) if package in HOMES else len(HOMES) + (not path), len(path))

    found = [
        (distance(path), name != getattr(value, "__name__", name), path, name, value)
        for module, path in modules.items()
        for name in public_names(module)
        if is_described(value := getattr(module, name))
    ]
    homes = {}
    for *_, path, name, value in sorted(found, key=lambda each: each[:4]):
        homes.setdefault(identity(value), (path, name, value))  # kept, so that its id stays its own
    return homes


def briefly(label, groups, homes):
    """Nearly all that another module describes is told by what is left out."""
    names = groups[label]
    whole = {name for path, name, _ in homes.values() if label == f"from {path}:"}
    short = ["*", *(f"-{x}" for x in sorted(whole - set(names))), *sorted(set(names) - whole)]
    return short if 3 * len(short) < 2 * len(names) else names


def module_lines(module, path, modules, homes):
    groups, functions, classes = defaultdict(list), [], []
    for name in public_names(module):
        value = getattr(module, name)
        if inspect.ismodule(value):
            is_here = modules[value] == f"{path}.{name}".lstrip(".")
            groups["modules:"].append(name if is_here else f"{name}={modules[value]}")
        elif not is_described(value):
            text = literal(value)
            groups["values:"].append(name if "…" in text else f"{name}={text}")
        elif (value.__doc__ or "").startswith("Not offered"):
            groups["absent:"].append(name)
        elif (home := homes.get(identity(value), (path, name))[:2]) != (path, name):
            label = "aliases:" if home[0] == path else f"from {home[0] or 'tensormill'}:"
            groups[label].append(name if name == home[1] else f"{name}={home[1]}")
        elif inspect.isclass(value):
            classes += class_lines(name, value, homes)
        else:
            functions.append(name + parameters(value))
    grouped = [
        x for label in sorted(groups) for x in paragraph(label, briefly(label, groups, homes))
    ]
    lines = [*grouped, *functions, *classes]
    return ["", f"[{f'tensormill.{path}'.rstrip('.')}]", *lines] if lines else []


def command_lines(command, path):
    def flag(parameter):
        words = "/".join([*parameter.opts, *parameter.secondary_opts])
        if parameter.param_type_name == "argument":
            words = parameter.metavar or words.upper()
            words = words if parameter.required else f"[{words.strip('[]')}]"
        elif not parameter.is_flag:
            has_default = type(parameter.default) in (int, float, str)
            words += f"={parameter.default if has_default else ''}"
        choices = getattr(parameter.type, "choices", ())
        return words + f"{{{','.join(map(str, choices))}}}" * bool(choices)

    yield from paragraph(path, sorted(map(flag, command.params))) or [path]
    for name, each in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(each, f"{path} {name}")


def listing():
    sys.meta_path.insert(0, StandIns())
    from tensormill.cli.app import app
    from tensormill.cli.status import Status

    modules = public_modules()
    homes = homes_of(modules)
    lines = ["", "[the command line]", *command_lines(app, "tensormill")]
    lines += paragraph("exit statuses:", [f"{each.name}={each.value}" for each in Status])
    for module, path in modules.items():
        lines += module_lines(module, path, modules, homes)
    return HEADER + "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    Path(*sys.argv[1:] or [LISTING]).write_text(listing(), encoding="utf-8")
