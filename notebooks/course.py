"""What the lessons share: shapes, tables, timings and the checking of exercises.

It uses only xlab's public API. A timing comes from your GPU if you have one. If not, it comes from
recorded/timings.json, but only for a program that was recorded, and it says that it is a recording. If the
program compiled to other kernels when it was recorded, the time is marked as stale.
"""

import builtins
import functools
import hashlib
import importlib.util
import inspect
import json
import linecache
import os
import re
import reprlib
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Number, Real
from pathlib import Path
from typing import Any

import jax
import numpy as np

import xlab

# JAX would take three quarters of a GPU's memory for itself, and leave xlab, or a classmate, too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

RECORDINGS = Path(__file__).with_name("recorded") / "timings.json"
PLUMBING = ("reshape", "broadcast", "bitcast", "tuple", "get-tuple-element", "call", "parameter")
#: A lesson works these options out from what the compiler made, so only a label tells their values apart.
WORKED_OUT = {"fuse", "split", "library", "matmul", "tuning", "memory_limit"}
#: HLO's names for types, and NumPy's.
TYPES = {
    f"{short}{bits}": f"{long}{bits}"
    for short, long in {"f": "float", "bf": "bfloat", "s": "int", "u": "uint"}.items()
    for bits in (8, 16, 32, 64)
} | {"pred": "bool", "bfloat": "bfloat16", "f8e5m2": "float8_e5m2"}
TYPES |= dict.fromkeys(("f8", "float8", "f8e4m3", "f8e4m3fn"), "float8_e4m3fn")

Row = Mapping[str, Any]
#: A profile as plain data: `card`, `date`, `program_us`, the version of `jax`, rows for `kernels`, and a
#: digest of their `code`.
Timing = dict[str, Any]

#: The timings taken on this machine so far, by program. The recordings are made from these.
measured_here: dict[str, Timing] = {}
#: The programs asked for so far whose recording is "stale" or "missing", as (label, which of the two).
to_record: list[tuple[str, str]] = []


def array(*sizes: int, dtype: str = "float32") -> jax.ShapeDtypeStruct:
    """An array's shape and type without its contents, which is all that compiling needs.

    The type may be spelled as in NumPy or as in HLO: "bfloat16" or "bf16".
    """
    if isinstance(dtype, str):
        name = spelled(dtype.rpartition(".")[2].lower().replace("fp", "f"), [*TYPES, *TYPES.values()])
        dtype = TYPES.get(name, name)
    return jax.ShapeDtypeStruct(sizes, dtype)


class MissingPackageError(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [str(self)]


def require(package: str) -> Any:
    """Import a package that xlab does not bring, or stop the lesson and say how to get it."""
    if importlib.util.find_spec(package) is None:
        raise MissingPackageError(
            f"This lesson needs {package}. Run `%pip install {package}` in a new cell, restart the kernel, "
            "and begin again. The other lessons do without it."
        )
    return importlib.import_module(package)


def bytes_moved(history: xlab.History) -> int:
    """The bytes that all the kernels of one run read and write."""
    return sum(row["bytes"] * row["launches"] for row in history.rows("kernels"))


def predicted_us(compilation: xlab.Compilation) -> float:
    return sum(row["predicted_us"] * row["launches"] for row in compilation.rows("kernels"))


# Tables.


@dataclass(frozen=True, repr=False)
class Table:
    rows: Sequence[Row]
    #: What the predictions in it are for, and where its measurements came from.
    target: str = ""
    source: str = ""

    @property
    def caption(self) -> str:
        return f"Predicted for {self.target}. {self.source}" if self.target else self.source

    def __getitem__(self, column: str) -> list[Any]:
        return [row[column] for row in self.rows]

    def __repr__(self) -> str:
        return "\n".join([*("\t".join(line) for line in self._lines()), self.caption]).strip()

    def _repr_html_(self) -> str:
        sides = [
            "left" if isinstance(each, str) else "right" for row in self.rows[:1] for each in row.values()
        ]

        def markup(line: list[str], tag: str) -> str:
            cells = zip(sides, map(escape, line), strict=True)
            return "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in cells)

        head, *body = self._lines()
        rows = "".join(f"<tr>{markup(line, 'td')}</tr>" for line in body)
        table = f"<table><thead><tr>{markup(head, 'th')}</tr></thead><tbody>{rows}</tbody></table>"
        return table + (f"<p><em>{escape(self.caption)}</em></p>" if self.caption else "")

    def _lines(self) -> list[list[str]]:
        columns = list(self.rows[0]) if self.rows else []
        return [columns, *([_cell(row[name]) for name in columns] for row in self.rows)]


def table(rows: Sequence[Row], *columns: str) -> Table:
    """Some columns of the rows that xlab gives. `pandas.DataFrame` takes the same rows."""
    return Table([{name: row[name] for name in columns or row} for row in rows])


def _cell(value: object) -> str:
    if isinstance(value, bool | str) or value is None:
        return "" if value is None else str(value)
    if isinstance(value, int | float):
        return f"{value:,.1f}" if isinstance(value, float) and value < 100 else f"{value:,.0f}"
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


# Timings.


def race(programs: Mapping[object, xlab.Compilation]) -> Table:
    """A row for each compilation: its predicted time, and what `compilation.profile()` measures."""
    rows, targets, sources, stale = [], {}, {}, []
    for label, each in programs.items():
        code = _code(each)
        timing, source = _time(each.profile, str(label), _program(str(label), each), code)
        stale.append(timing is not None and timing["code"] != code)
        kernels = each.rows("kernels")
        targets |= dict.fromkeys(row["predicted_for"] for row in kernels)
        sources[source] = None
        rows.append(
            {
                "program": str(label),
                "kernels": sum(row["launches"] for row in kernels),
                "MB moved": bytes_moved(each) / 1e6,
                "predicted µs": predicted_us(each),
                "measured µs": timing and timing["program_us"],
            }
        )
    if any(stale):
        rows = [row | {"recording": "stale" * is_stale} for row, is_stale in zip(rows, stale, strict=True)]
        sources["A stale time is of earlier kernels for that program, not of those predicted here."] = None
    return Table(rows, " and ".join(targets), " ".join(sources))


def time_xla(function: Callable[..., Any], *arguments: Any) -> Table:
    """A row for each kernel that real XLA makes of a function. Measuring needs a JAX that can use the GPU."""

    def profile() -> Any:
        if jax.default_backend() != "gpu":
            raise xlab.DeviceError("JAX finds no GPU")
        return xlab.explore(function, *arguments, compiler="xla").profile()

    # What JAX makes of a function varies with its version, so here the program is known by its text.
    shapes = jax.tree.leaves((arguments, jax.eval_shape(function, *arguments)))
    program = _digest(_text(function), [(each.shape, each.dtype.name) for each in shapes])
    timing, source = _time(profile, "XLA's kernels", program, code=program)
    if timing is None:
        return Table([], source=source)
    times = [(each["kernel"], each["measured_us"]) for each in timing["kernels"]]
    rows = [{"XLA's kernel": name, "measured µs": us} for name, us in [*times, ("all", timing["program_us"])]]
    return Table(rows, source=f"The XLA of JAX {timing['jax']}. {source}")


def _time(profile: Callable[[], Any], label: str, program: str, code: str) -> tuple[Timing | None, str]:
    """A timing, if there is one to be had, and a sentence on where it came from."""
    try:
        taken = profile()
    except xlab.DeviceError as error:
        cause = re.split(r"[:.] ", str(error))[0]
        recorded = json.loads(RECORDINGS.read_bytes())
        timing = recorded.get(program)
        if timing is None or timing["code"] != code:
            timing = next((each for each in recorded.values() if each["code"] == code), timing)
        if timing is None or timing["code"] != code:
            to_record.append((label, "stale" if timing else "missing"))
        if timing:
            return timing, f"Recorded on an {timing['card']} on {timing['date']}, not measured here: {cause}."
        return None, f"A blank is a program that was never recorded, and cannot be measured here: {cause}."
    kernels = [{"kernel": each.name, "measured_us": round(each.total_us, 1)} for each in taken.kernels]
    timing = {"card": taken.card, "date": taken.date, "program_us": round(taken.program_us, 1)}
    measured_here[program] = timing | {"jax": jax.__version__, "code": code, "kernels": kernels}
    return measured_here[program], f"Measured just now on your {taken.card}."


def _program(label: str, compilation: xlab.Compilation) -> str:
    """What was asked for. It holds nothing that the compiler made, so it outlives a change to the kernels."""
    options = json.loads(compilation.options.to_json())
    defaults = json.loads(xlab.Options().to_json())
    asked = {name: value for name, value in options.items() if value != defaults[name]}
    asked |= dict.fromkeys(asked.keys() & WORKED_OUT)
    asked["target"] = sorted({row["predicted_for"] for row in compilation.rows("kernels")})
    return _digest(label, _work(compilation), sorted(asked.items()))


def _code(compilation: xlab.Compilation) -> str:
    """What runs: each kernel's launches, and how many of each instruction it has."""
    rows = {row["kernel"]: row for row in compilation.rows("kernels")}
    kernels = [
        (
            rows[kernel.name]["launches"],
            [(each.blocks, each.threads, each.shared_bytes) for each in kernel.plan.launches],
            sorted(Counter(_instructions(kernel)).items()),
        )
        for kernel in compilation.kernels
    ]
    targets = sorted({row["predicted_for"] for row in rows.values()})
    return _digest(_work(compilation), sorted(kernels), targets, compilation.options.strict_math)


def _instructions(kernel: Any) -> list[str]:
    """A kernel's PTX opcodes; or if it calls NVIDIA's math library, its LLVM IR with those calls as calls.

    Each release of CUDA has other code for a sine, and like cuBLAS's, that code is not xlab's.
    """
    if "__nv_" in (written := kernel.unoptimized_llvm_ir or ""):
        return re.findall(r"^ +(.+)", re.sub(r'%".*?"', "%", written), re.M)
    return re.findall(r"^\s+(?:@\S+\s+)?([a-z][\w.:]*)", kernel.ptx or "", re.M)


def _work(compilation: xlab.Compilation) -> list[tuple[str, ...]]:
    """What a program computes, without the names, order and plumbing that vary with JAX's version."""
    module = compilation.steps[0].before
    found = Counter(("argument", str(each.shape)) for each in module.entry if each.opcode == "parameter")
    for shape, opcode, inside, rest in re.findall(r" = (.+?) ([a-z][a-z\d-]*)\((.*?)\)(.*)", str(module)):
        if opcode == "constant":
            found[opcode, inside] = 1
        elif opcode not in PLUMBING:
            found[
                opcode, shape, *re.findall(r", (\w*(?:dim|slice|direction|window)\w*=\S*[^,\s])", rest)
            ] += 1
    return sorted((*key, str(count)) for key, count in found.items())


def _text(function: Any) -> str:
    """A function's text, and how many decorators such as `jax.grad` are around it."""
    if hasattr(function, "__wrapped__"):
        return f"@{_text(function.__wrapped__)}"
    return "".join(inspect.getsource(function).split()) if inspect.isfunction(function) else repr(function)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


# Exercises.

BLANK = "put your answer in place of the three dots above, and run both cells again."
#: What else these passes are called.
FULL_NAMES = {
    "algsimp": ("algebraic simplifier", "simplifier"),
    "constant-folding": ("constant fold", "constant folder"),
    "cse": ("common subexpression elimination",),
    "dce": ("dead code elimination",),
}
#: The kinds of answer. Also "a list of" one of them, in the plural, and "a function that gives" one.
KINDS: dict[str, Callable[[Any], bool]] = {
    "a number": lambda x: isinstance(x, Real) or getattr(x, "shape", None) == (),
    "a whole number": lambda x: isinstance(x, Integral),
    "a string": lambda x: isinstance(x, str),
    "an array": lambda x: hasattr(x, "shape"),
    "a tuple": lambda x: isinstance(x, tuple | list),
    "a sharding": lambda x: isinstance(x, jax.sharding.PartitionSpec),
    "a function": callable,
    "a rule": lambda x: isinstance(x, type(xlab.rule("negate(x)")(lambda x: None))),
    "a type": lambda x: isinstance(x, str | type) or hasattr(x, "itemsize"),
}
NO_AXIS = "there is no axis {}. Axes are counted from 0."
PAIRING = "a matrix product pairs sizes {} and {}, which differ. Is the order wrong, or a `.T` missing?"
#: Patterns in an error's "Type: message", and what a student should hear instead. The first match wins.
HINTS = {
    r"\bExisting\b": (
        "a rule's values are not arrays. Read their `.sizes`, `.type` and `.splat`, and build with "
        '`+ - * /` and methods such as `.apply("log")` and `.reduce`.'
    ),
    r"name '(\w+)' is not defined": "nothing is called `{}`. Is it misspelt, not imported, or not yet run?",
    r"local variable '(\w+)'": "`{}` is used before it has a value. Give it one first, in the function.",
    r"^KeyError: (.*)": "a dictionary has no entry {} yet.",
    r"ShapeDtypeStruct": "the lesson's large arrays are only shapes. Use the function's own argument.",
    r"Resource axis: (\w+)": "the mesh has no axis called {!r}.",
    r"cannot be interpreted as an integer|indices must be int": (
        "an index or an axis must be a whole number. `//` gives one where `/` does not, and the second "
        "argument of `np.max` or `np.sum` is an axis."
    ),
    r"only valid for values of rank at least (\d+).* rank (\d+)": "the sharding has {} entries, for {} axes.",
    r"duplicate entries for `(\w+)`": "only one axis of an array can be split along {!r}.",
    r"NoneType|\bNone\b(?![,)])": "a value is None. Is a `return` missing, or a condition that rules it out?",
    r"(?:core dimension|contracting dimensions).*(?:size|got) \(?(\d+)\D+(\d+)": PAIRING,
    r"not aligned: (\d+) \(dim \d+\) != (\d+)": PAIRING,
    r"cannot reshape": "a reshape cannot change the number of elements. To repeat them, broadcast.",
    r"inhomogeneous": "the arrays in a list are not all of one shape.",
    r"(?i)(?:broadcast|shapes).*?(\([\d, ]*\)).*?(\([\d, ]*\))": (
        "arrays of the shapes {} and {} do not fit together. Check the axes, and remember that a reduction "
        "drops its axis unless it has `keepdims=True`."
    ),
    r"size of tensor a \((\d+)\) must match.*?\((\d+)\)": "sizes {} and {} differ. Is `keepdim` missing?",
    r"axis (-?\d+) is out of bounds": NO_AXIS,
    r"Dimension out of range.* got (-?\d+)": NO_AXIS,
    r"index (-?\d+) is out of bounds.* size (\d+)": "there is no place {} among {}, counted from 0.",
    r"index out of range": "an index is past the end. Places are counted from 0.",
    r"__array__\(\) was called on traced": "NumPy cannot be traced. Write `jnp` in place of `np`.",
    r"(?i)boolean conversion of traced|concrete value": "Python's `if` and `range` cannot see into an array.",
    r"converted to Python scalars": "`math` and `float` take one number. For arrays, use NumPy.",
    r"(?:argument for |Error: )(sum|max|min)\(\)": "Python's `{0}` has no axes. Write `x.{0}(axis=...)`.",
    r"math range error": "a number overflows.",
    r"equal division": "that axis does not divide into so many equal pieces.",
    r"truth value of an array": "a whole array stands where one number or condition is needed.",
    r"arrays are immutable": "a JAX array cannot be changed. `x.at[i].set(y)` gives a changed copy.",
    r"xor|for \^": "`^` is the exclusive or, of whole numbers. Write `**` for a power, and `//` to divide.",
    r"values to unpack \(expected (\d+)": "there should be exactly {} values.",
    r"data type '(.*)' not understood": "no type is called {!r}. Types have names like 'float32', or 'f32'.",
    r"Invalid device string|to\(\) received": "`.to` takes a type such as `torch.float16`, or `x.dtype`.",
    r"'Tensor' object has no attribute 'astype'": "PyTorch converts with `.to(dtype)`.",
    r"requires ndarray.*'(list|tuple)'": "`jnp` takes no {}. Make one array of it with `jnp.stack`.",
    r"_?(\w+)\(\) got an unexpected keyword argument '(\w+)'": "`{}` has no keyword `{}`.",
    r"(\w+|<lambda>)\(\) (?:takes|missing|got)": "`{}` is not called with the arguments that it takes.",
    r"'(list|tuple)' object has no attribute '(\w+)'": "a {} is not an array, and has no `.{}`.",
    r"'function' (?:object has|and)|and 'function'": "a function stands where its result is needed. Call it.",
    r"has no attribute '(\w+)'": "it asks for `.{}` of something that has none. Check the spelling.",
    r"(?:operand type\(s\) for .*|between instances of) '(\w+)' and '(\w+)'": (
        "one operation is given both `{}` and `{}`. Does a whole list stand where one of its items should?"
    ),
    r"by zero": "it divides by zero.",
    r"is empty|empty sequence|zero-size": "there is nothing to take the largest or smallest of.",
    r"not callable": "it calls something that is not a function.",
    r"not iterable|not subscriptable": "a single value stands where a list is needed.",
    r"recursion depth": "a function calls itself without end.",
}


def spelled(answer: str, names: Iterable[str]) -> str:
    """The one of `names` that `answer` means, whatever its capitals, spaces, hyphens and underscores."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    meanings = {letters(each): name for name in names for each in (name, *FULL_NAMES.get(name, ()))}
    return meanings.get(letters(answer), answer)


class check:
    """Give a verdict on the assertions inside, and let the notebook run on.

    Each keyword names a variable of the notebook's, and says which of `KINDS` it should be. That serves to
    explain a failure. An answer may also be given by its value, and `...` is a blank.
    """

    def __init__(self, *answers: object, **kinds: str) -> None:
        self._notebook = inspect.currentframe().f_back.f_globals  # type: ignore[union-attr]
        self._kinds = kinds
        self._answers = {name: self._notebook[name] for name in kinds if name in self._notebook}
        self._is_blank = any(each is ... for each in (*answers, *self._answers.values()))
        self._mistakes: list[str] = []
        self._warnings = warnings.catch_warnings()

    def __enter__(self) -> None:
        self._warnings.__enter__()
        warnings.filterwarnings("error", "the compilation stopped early")
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, on an overflow. The verdict says enough.
        for name, kind in self._kinds.items():
            if name in self._answers:
                if isinstance(self._answers[name], Iterator):  # It could be read only once.
                    self._answers[name] = list(self._answers[name])
                self._notebook[name] = self._watch(f"`{name}`", self._answers[name], kind)
            else:
                self._mistakes.append(f"there is no `{name}` yet. Run the cell above, and keep that name.")

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._warnings.__exit__(None, None, None)
        self._notebook.update(self._answers)
        if error is not None and not isinstance(error, Exception):
            return False
        if self._is_blank:
            print(f"✗ Not yet: {BLANK}")
        elif error is not None:
            print(f"✗ Not yet: {self._mistakes[0] if self._mistakes else self._explain(error)}")
        else:
            print("✓ Correct.")
        return True

    def _watch(self, what: str, value: Any, kind: str) -> Any:
        """Note if a value is of another kind. A function comes back wrapped, to do so for its results."""
        outer, gives, result = kind.partition(" that gives ")
        if value is ...:
            self._is_blank = True
        elif value is None and what.startswith("the result"):
            self._mistakes.append(f"{what} is None. Is its `return` missing?")
        elif kind.startswith("a list of "):
            item = re.sub(r"^a list of (.*?)s\b", r"a \1", kind)
            item = item.replace("a array", "an array").replace(" that give ", " that gives ")
            if isinstance(value, Collection) and not isinstance(value, str) and not KINDS["a number"](value):
                return [self._watch(f"each item of {what}", each, item) for each in value]
            self._mistakes.append(f"{what} should be {kind}, in square brackets even if there is one.")
        elif kind == "a whole number" and KINDS["a number"](value) and float(value).is_integer():
            return int(value)
        elif kind == "a sharding" and isinstance(value, jax.sharding.NamedSharding):
            return value.spec
        elif not KINDS[outer](value):
            self._mistakes.append(f"{what} should be {outer}, and is {_describe(value)}.")
        elif gives:

            @functools.wraps(value)
            def watched(*arguments: Any, **keywords: Any) -> Any:
                # An answer may well write `total += ...`, which must not change what it is compared with.
                arguments = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, arguments)
                return self._watch(f"the result of {what}", value(*arguments, **keywords), result)

            return watched
        return value

    def _explain(self, error: Exception) -> str:
        message, is_ours = str(error).strip(), isinstance(error, AssertionError | xlab.Error | UserWarning)
        places = [
            f"    in {frame.f_code.co_name}: {linecache.getline(frame.f_code.co_filename, line).strip()}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals is self._notebook and frame.f_code.co_name in self._kinds
        ]
        message = re.sub(r"^the compilation stopped early: (in the pass '\w+': )?", "", message)
        kind = type(error).__name__
        if passed_on := re.search(r"(?:' raised|could not trace \S+) (\w+): (.*)", message):
            # The student's own code failed inside xlab, whose message has the place.
            is_ours, places = False, re.findall(r"(?m)^ +in \S+, line .*", message)
            kind, message = passed_on.groups()
        if not is_ours:
            found = ((re.search(pattern, f"{kind}: {message}"), hint) for pattern, hint in HINTS.items())
            cause = message.partition("\n")[0].rstrip(".")
            unforeseen = f"that cannot be computed ({cause})." if cause else "your code stops with an error."
            message = next((hint.format(*match.groups()) for match, hint in found if match), unforeseen)
        return "\n".join([message or "that is not the answer.", *places[-1:]]).strip()


def _describe(value: Any) -> str:
    if getattr(value, "shape", ()):
        return f"an array of shape {value.shape}"
    if inspect.isroutine(value):
        return "a function. Call it, with brackets"
    items = value if isinstance(value, tuple | list) else [value]
    if all(isinstance(each, str | Number | None) for each in items):
        return reprlib.repr(value)
    return f"of the type {type(value).__name__}"


def _show_only_the_message(shell: Any, kind: type, error: Exception, trace: object, **how: object) -> None:
    shell.showtraceback((kind, error, None), exception_only=True)


# A mistake in a rule's pattern or in HLO text is met before any check, and xlab's message explains it.
if hasattr(builtins, "get_ipython"):
    builtins.get_ipython().set_custom_exc((xlab.InvalidInputError,), _show_only_the_message)
