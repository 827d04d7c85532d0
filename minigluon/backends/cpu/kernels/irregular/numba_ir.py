"""LLVM IR from numba that needs nothing of numba when it runs."""

from __future__ import annotations

import importlib
from typing import Any

import llvmlite.binding as llvm

from minigluon.backends.cpu.runtime.jit import host_machine

numba: Any = importlib.import_module("numba")
_WORDS = numba.types.CPointer(numba.int64)
_SIGNATURE = numba.void(_WORDS, _WORDS, numba.int64, numba.int64, numba.types.voidptr)


def jitted(function: Any) -> Any:
    return numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _pointer(_: object, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), emit


def standalone(source: str, names: dict[str, Any]) -> str:
    """Compile the source of a function `kernel`, which may call `carray` and `pointer`."""
    scope = {
        "carray": numba.carray,
        "pointer": numba.extending.intrinsic(_pointer),
        "__name__": __name__,
        **names,
    }
    exec(source, scope)
    compiled = numba.cfunc(_SIGNATURE, error_model="numpy")(scope["kernel"])
    module = llvm.parse_assembly(compiled.inspect_llvm().replace(compiled.native_name, "kernel"))
    # Once no other function can be replaced, LLVM sees that none fails, and drops the error paths.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != "kernel":
            value.linkage = "internal"
    builder = llvm.create_pass_builder(host_machine(), llvm.create_pipeline_tuning_options(1))
    builder.getModulePassManager().run(module, builder)
    foreign = [x.name for x in module.functions if x.name.startswith(("numba", "NRT", "Py"))]
    assert not foreign, f"a kernel allocates or raises: it calls {foreign}"
    return str(module)
