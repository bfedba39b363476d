"""The private members of other libraries that we use, for want of public ones.

`pyproject.toml` gives each of these libraries an upper bound. Raise it once the tests pass with the
new release. An override or an attribute that a release no longer reads would fail in silence, so
these look for each name in the library's own source.
"""

import ast
import inspect
import pkgutil
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
USED = {
    "mlflow.pyfunc": ["_is_signature_from_type_hint"],
    "numba.core.caching": [
        "_cache_file",
        "_impl_class",
        "_index_key",
        "_locator_classes",
        "_py_file",
    ],
    "numba.core.ccallback": ["self._cache", "class CFunc"],
    "numba.core.base": ["def make_constant_array", "allow_dynamic_globals", "def subtarget"],
    "numba.core.cgutils": ["def get_or_insert_function", "def unpack_tuple"],
    "numba.core.codegen": [
        "_library_class",
        "def _add_module",
        "def _finalize_specific",
        "def _get_module_for_linking",
        "def _optimize_final_module",
        "def _optimize_functions",
        "def get_pointer_to_function",
        "def set_env",
    ],
    "numba.core.compiler_lock": ["global_compiler_lock"],
    "numba.core.cpu": ["_nrt"],
    "numba.core.dispatcher": ["self._cache"],
    "numba.core.registry": ["cpu_target", "def typing_context"],
    "numba.core.serialize": ["def dumps"],
    "ray._private.services": ["ConsolePopen("],
    "ray._private.state": ["def available_resources_per_node"],
    "ray._private.worker": ["_py_driver_sys_path", "_runtime_env_has_working_dir", "_temp_dir"],
    "rich.console": ["self._write_buffer()"],
}


@pytest.mark.parametrize("module", USED)
def test_each_is_still_there_and_its_library_has_an_upper_bound(module):
    source = inspect.getsource(pkgutil.resolve_name(module))
    assert [name for name in USED[module] if name not in source] == []
    library = module.partition(".")[0]
    assert any(re.match(f"{library}>=.*,<", one) for one in PROJECT["project"]["dependencies"])


def test_no_other_private_module_is_imported():
    found = set()
    for package in PROJECT["tool"]["mypy"]["files"]:
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module:
                    found |= {f"{node.module}.{one.name}" for one in node.names}
    private = {one for one in found if re.match(r"numba\.c|(mlflow|ray|rich|torch)\b.*\._", one)}
    assert private and all(one.startswith(tuple(USED)) for one in private)
