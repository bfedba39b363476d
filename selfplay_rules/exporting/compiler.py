"""Compiles a player's functions for other platforms, in a process of its own.

Numba's code serves there only if it was never optimised for this machine's pointers and
instructions, and Numba can be told that only for a whole process.
"""

import inspect
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from selfplay_common.errors import InputError, RunError
from selfplay_rules.engine.portable import EntryPoint
from selfplay_rules.exporting import player
from selfplay_rules.exporting.image import thawing

MATHS = (
    r"(a?(sin|cos|tan)h?|atan2|cbrt|exp(2|m1)?|f(max|min|mod)|hypot|log(10|1p|2)?|pow|round|sqrt)f?"
)
"""The C library's functions that the rules may need. `web/player.mjs` supplies the same."""
_INSTRUCTIONS = r"llvm\..*|(ceil|copysign|fabs|floor|rint|trunc)f?"
_SUPPLIED = rf"{_INSTRUCTIONS}|{MATHS}|NRT_.*|numba_(attempt_nocopy_reshape|clock|forward)"
_CAUSES = {
    r"numba_dict_": "a dict",
    r"numba_list_": "a typed list",
    r"numba_.*(rnd|random)": "random numbers",
    r"numba_(xx|ez_)": "linear algebra, such as np.dot or @ on floats",
    r"_?Py|numba_(gil|unpickle)": "print, or something else that needs Python",
    r"\.numba\.unresolved": "functions that call each other in a circle",
}


class Machine(NamedTuple):
    """As LLVM names one."""

    triple: str
    cpu: str = ""
    features: str = ""


class Compilation(NamedTuple):
    kind: Any
    """The Numba type of the `WholePlayer`."""
    functions: Mapping[int, EntryPoint]
    build: int
    machines: Sequence[Machine]


@contextmanager
def compiling(job: Compilation) -> Iterator[Callable[[], list[bytes]]]:
    """Compile while the block runs. What it yields waits for an object file for each machine."""
    if not job.machines:
        yield list
        return
    variables = {
        "NUMBA_OPT": "0",
        "NUMBA_CPU_NAME": "generic",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "job").write_bytes(pickle.dumps(job))
        with (log := Path(folder) / "log").open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, file],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def objects() -> list[bytes]:
            if process.wait():
                raise RunError(f"the compiler failed: {log.read_text(errors='replace')[-2000:]}")
            if isinstance(found := pickle.loads(file.read_bytes()), Exception):
                raise found
            return list(found)

        try:
            yield objects
        finally:
            process.kill()
            process.wait()


@global_compiler_lock
def _module_of(job: Compilation) -> str:
    """LLVM's text of each of the player's functions, as `numba_NAME`, and of all that they call."""
    _copy_large_constants(cpu_target.target_context)
    thawed = thawing(job.kind, {at: one.compile() for at, one in job.functions.items()})
    _make_no_machine_code(cpu_target.target_context.codegen())
    module = llvm.parse_assembly(f"@numba_build = hidden constant i64 {job.build}")
    for function in player.FUNCTIONS:
        words = numba.types.Tuple([numba.int64] * (len(inspect.signature(function).parameters) - 1))
        (entry := _entry(function, thawed)).compile(numba.int64(numba.int64, words))
        (compiled,) = entry.overloads.values()
        part = compiled.library._get_module_for_linking().clone()
        own = part.get_function(compiled.fndesc.mangled_name)
        own.name, own.linkage, own.visibility = f"numba_{function.__name__}", "external", "hidden"
        module.link_in(part)
    exported = {"numba_build", *(f"numba_{one.__name__}" for one in player.FUNCTIONS)}
    for symbol in (*module.functions, *module.global_variables):
        if not (symbol.is_declaration or symbol.name in exported):
            symbol.linkage = "internal"
    text = str(module).replace("@clock(", "@numba_clock(")
    # A set's destructor has two arguments that are never passed, which WebAssembly does not allow.
    destructors = r"^(define .*@.?\.dtor\.set\..*\(ptr [^,]*),[^)]*"
    text = re.sub(destructors, r"\1", text, flags=re.MULTILINE)
    # These would make an exception's arguments into Python's objects, and are never called.
    unwrappers = r"^(define [^\n]*@.?__excinfo_unwrap_args[^\n]*\{\n).*?^\}"
    return re.sub(unwrappers, r"\1unreachable\n}", text, flags=re.MULTILINE | re.DOTALL)


def _copy_large_constants(context: Any) -> None:
    """Numba would refer to a view, or to an array of over a megabyte, by its address here."""
    usual = type(context).make_constant_array

    def copied(own: Any, builder: Any, kind: Any, array: np.ndarray) -> Any:
        whole = array if kind.layout in "CF" else np.ascontiguousarray(array)
        return usual(own.subtarget(allow_dynamic_globals=False), builder, kind, whole)

    type(context).make_constant_array = copied


def _make_no_machine_code(codegen: Any) -> None:
    """Nothing that is compiled from here on will run in this process. It saves half of the time."""
    skipped = {
        type(codegen): ("_add_module", "set_env"),
        codegen._library_class: (
            "_optimize_functions",
            "_optimize_final_module",
            "_finalize_specific",
            "get_pointer_to_function",
        ),
    }
    for owner, names in skipped.items():
        for name in names:
            setattr(owner, name, lambda *_: 0)


def _entry(function: Any, thawed: Any) -> Any:
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(lambda image, words: function(thawed(image), *words), **options)


def _object_of(text: str, machine: Machine) -> bytes:
    model = "static" if machine.triple.startswith("wasm") else "pic"
    target = llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=2, reloc=model, codemodel="default"
    )
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=2))
    passes = builder.getModulePassManager()
    passes.add_refprune_pass()
    passes.run(module, builder)
    _check_supplied(module)
    return bytes(target.emit_object(module))


def _check_supplied(module: Any) -> None:
    needed = (
        one.name for one in (*module.functions, *module.global_variables) if one.is_declaration
    )
    if missing := sorted(name for name in needed if not re.fullmatch(_SUPPLIED, name)):
        causes = (_CAUSES[start] for start in _CAUSES if any(re.match(start, x) for x in missing))
        cause = next(causes, f"something that Numba implements by {missing[0]}")
        raise InputError(f"the rules use {cause}, which cannot be exported: do without it")


def _main(file: Path) -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found: object
    try:
        text = _module_of(job := pickle.loads(file.read_bytes()))
        found = [_object_of(text, machine) for machine in job.machines]
    except (InputError, RunError) as error:
        found = error
    except Exception as error:  # Numba's own errors have no common base.
        found = RunError(f"the compiler failed: {error!s:.2000}")
    file.write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
