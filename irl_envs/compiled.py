"""Just-in-time compilation of hot loops, with a disk cache. Importing this module imports numba."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.extending import register_jitable

from irl_envs.sampling import draw_index

register_jitable(draw_index)

Function = TypeVar("Function", bound=Callable[..., object])


def compile_kernel(function: Function, inline: bool = False) -> Function:
    """Compile ``function`` with numba on its first call, and cache the machine code on disk.

    A kernel must not return a tuple of arrays: Ctrl-C while numba builds one raises ``SystemError``.
    """
    # Allow reordering sums so that they vectorize, but keep the IEEE semantics of infinity and NaN.
    options: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "nogil": True}
    dispatcher = numba.njit(**options, forceinline=inline)(function)
    with suppress(RuntimeError):  # neither the installation nor the user's cache directory is writable
        # cache=True makes the same assignment with numba's default cache class.
        dispatcher._cache = _FaultTolerantCache(function)  # type: ignore[no-untyped-call]
    return dispatcher


def compile_inline(function: Function) -> Function:
    """Compile an inner-loop helper with forced inlining, to avoid the overhead of passing arrays."""
    return compile_kernel(function, inline=True)


class _ChecksumCacheImpl(caching.CompileResultCacheImpl):
    """Cache serialization with a SHA-256 checksum, because corrupt machine code would crash the process."""

    def reduce(self, result: CompileResult) -> tuple[bytes, bytes]:
        code = serialize.dumps(super().reduce(result))  # type: ignore[no-untyped-call]
        return code, hashlib.sha256(code).digest()

    def rebuild(self, target_context: BaseContext, payload: tuple[bytes, bytes]) -> CompileResult:
        code, digest = payload
        if hashlib.sha256(code).digest() != digest:
            raise ValueError("The cached machine code does not match its checksum.")
        return super().rebuild(target_context, pickle.loads(code))  # type: ignore[no-untyped-call]


class _FaultTolerantCache(caching.FunctionCache):
    """A function cache that treats any read error as a cache miss and ignores write errors."""

    _impl_class = _ChecksumCacheImpl

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # unpickling can raise almost any exception type
            with suppress(OSError):
                # Reset the index so that the recompiled code can be stored.
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: object, data: CompileResult) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
