"""The public surface as lines of text. Run it, as `make surface` does, to record additions."""

import inspect
import sys
from pathlib import Path

import click

import tabular as tb
from tabular.cli import tabular
from tabular.formats.registry import built_in_formats
from tabular.models.ports import Port
from tests.release.changes import broken_promises

RECORD = Path(__file__).with_name("surface.txt")
HEADER = "# Every public name, signature, format setting and option. `make surface` writes this.\n"
#: Users get these from other calls, so their constructors are not promised.
MADE_BY_US = {"DataType", "DType", "Expr", "LazyFrame", "Model", "Series", "Tensor"}
#: Members that the engine's other folders use, and that the API reference leaves out.
ENGINES_OWN = {"DType.is_small_float", "Limits.check", "Map.item"}
_NO_PROTOCOL = {"__init__", "__post_init__", "__getattr__", "__setattr__", "__delattr__"}
_NO_PROTOCOL |= {"__repr__", "__reduce__", "__init_subclass__", "__replace__", "__new__"}
_NO_PROTOCOL |= {"__getnewargs__", "__annotate_func__"}
NAMESPACES = ("bin", "dt", "image", "list", "name", "str", "struct", "tensor")


def recorded():
    lines = RECORD.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def current():
    return [line for section in _sections() for line in section]


def _sections():
    exported = {name: getattr(tb, name) for name in tb.__all__}
    classes = {name: value for name, value in exported.items() if inspect.isclass(value)}
    yield [_entry(f"tb.{name}", value) for name, value in exported.items() if name not in classes]
    for name, module in exported.items():
        if inspect.ismodule(module):
            yield [
                _entry(f"tb.{name}.{member}", value)
                for member, value in inspect.getmembers(module, inspect.isfunction)
                if value.__module__ == module.__name__ and not member.startswith("_")
            ]
    samples = _samples()
    for name, kind in classes.items():
        yield [*_about_class(name, kind), *_members(name, kind, samples.get(name))]
    for name, value in _reached().items():
        yield [line for line in _members(name, type(value), value) if not _is_of_expr(line, value)]
    yield [line for format in built_in_formats() for line in _format(format)]
    context = click.Context(tabular)
    yield list(_command("tabular", tabular))
    for name in tabular.list_commands(context):
        yield list(_command(f"tabular {name}", tabular.get_command(context, name)))


def _samples():
    """Objects that show the attributes which their classes do not."""
    return {
        "DType": tb.int8,
        "FormatError": tb.FormatError("", ""),
        "Schema": tb.Schema(),
        "Series": tb.Frame({"x": [1]})["x"],
    }


def _reached():
    """Objects whose classes have no public name, by the call that gives them."""
    x = tb.col("x")
    return {
        **{f"Expr.{n}": getattr(x, n) for n in NAMESPACES},
        "Frame.group_by[]": tb.Frame({"x": [1]}).group_by("x"),
        "Frame.plot": tb.Frame({"x": [1]}).plot,
        "Frame.plot.line[]": tb.Frame({"x": [1]}).plot.line(),
        "Model.inputs[]": Port(tb.int8, ()),
        "tb.fft": tb.fft,
        "tb.fuse[]": tb.fuse(lambda x: x),
        "tb.when[]": tb.when(x),
        "Frame.batches[]": tb.Frame({"x": [1]}).batches(1),
        "tb.when[].then[]": tb.when(x).then(1),
    }


def _is_of_expr(line, value):
    return isinstance(value, tb.Expr) and hasattr(tb.Expr, line.partition("(")[0].split(".")[-1])


def _about_class(name, kind):
    is_callable = _is_ours(kind.__init__) and name not in MADE_BY_US
    yield _entry(f"tb.{name}", kind) if is_callable else f"tb.{name}"
    for base in kind.__mro__[1:-1]:
        if base.__name__ in tb.__all__ or base.__module__ in ("builtins", "collections.abc"):
            yield f"{name} derives from {base.__name__}"
    if inspect.isabstract(kind):
        yield f"{name} asks a subclass for {', '.join(sorted(kind.__abstractmethods__))}"


def _members(owner, kind, sample):
    found = dict.fromkeys(getattr(sample, "__dict__", ()))
    for base in filter(_is_ours, reversed(kind.__mro__)):
        found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    for name, member in sorted(found.items()):
        if not name.startswith("_") and f"{owner}.{name}" not in ENGINES_OWN:
            yield _entry(f"{owner}.{name}", member, is_method=True)
        elif name.endswith("__") and inspect.isfunction(member) and name not in _NO_PROTOCOL:
            yield _entry(f"{owner}.{name}", member if name == "__call__" else None, is_method=True)


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("tabular.")


def _entry(name, value, is_method=False):
    if not callable(value) or isinstance(value, tb.DataType):  # `tb.date` is a type above all
        return name
    parameters = list(inspect.signature(value).parameters.values())[is_method:]
    plain = [each.replace(annotation=each.empty, default=_default(each)) for each in parameters]
    return f"{name}{inspect.Signature(plain)}"


def _default(parameter):
    """A marker for "not given" has no spelling that lasts."""
    is_marker = repr(parameter.default).startswith("<") and parameter.default is not parameter.empty
    return ... if is_marker else parameter.default


def _format(format):
    yield from (f"format {format.name} suffix {suffix}" for suffix in format.suffixes)
    yield from (f"format {format.name} reads with {name}=" for name in format.read_settings)
    yield from (f"format {format.name} writes with {name}=" for name in format.write_settings)


def _command(name, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield " ".join([name, *map(_argument, arguments)])
    for option in (each for each in command.params if each not in arguments):
        values = [""] if option.is_flag else [" VALUE"]
        if isinstance(option.type, click.Choice):
            values = [f" {choice}" for choice in option.type.choices]
        required = " is required" * option.required
        for spelling in [*option.opts, *option.secondary_opts]:
            yield from (f"{name} {spelling}{value}{required}" for value in values)


def _argument(argument):
    word = "ARGUMENT" + "..." * (argument.nargs == -1)
    return word if argument.required else f"[{word}]"


if __name__ == "__main__":
    if "--force" not in sys.argv and (broken := broken_promises(recorded(), current())):
        sys.exit("\n".join([*broken, "If these were never released: make surface ARGS=--force"]))
    sections = ("".join(f"{line}\n" for line in section) for section in _sections())
    RECORD.write_text("\n".join([HEADER, *filter(None, sections)]), encoding="utf-8")
