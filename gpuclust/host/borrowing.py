"""Views of arrays that Numba does not count references to.

Numba counts with an atomic instruction whenever an array is passed to a helper that has branches. In an inner
loop, that also makes each load wait for those before it.
"""

from typing import Any

import numba.extending
from numba import types
from numba.core import cgutils

intrinsic: Any = numba.extending.intrinsic  # its stubs make callers pass the typing context


@intrinsic
def borrowed(typer: Any, arrays: Any) -> Any:
    """The same tuple of arrays, uncounted. Its owner must outlive it, as a kernel's arguments do."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        views = []
        for kind, value in zip(arrays, cgutils.unpack_tuple(builder, args[0]), strict=True):
            view = context.make_array(kind)(context, builder, value)
            view.meminfo = cgutils.get_null_value(view.meminfo.type)
            views.append(view._getvalue())
        return context.make_tuple(builder, arrays, views)

    return arrays(arrays), emit


@intrinsic
def keep_alive(typer: Any, owner: Any) -> Any:
    """Count as a use of `owner`, which Numba frees after its last one."""
    return types.none(owner), lambda context, *_: context.get_dummy_value()
