from collections.abc import Callable as _Function
from typing import Any, NoReturn

ADD: int
MULTIPLY: int
QUOTIENT: int
MINIMUM: int
MAXIMUM: int
IF_NEGATIVE: int
LOAD: int
RECALL: int
GUARD: int
EQUAL: int
AT_MOST: int
SKIP_UNLESS: int
REPEAT: int
CLOCK: int
TALLY: int
GROW: int
FETCH: int
INTEGER: int
STRIDE: int
VERSION: int
FIND: int
KEEP: int
UNPACK: int
ARENA: int
ARRAY: int
REGION: int
WAVE: int
HOST: int
UNDO: int
REPLACE: int
RESULTS: int
END: int
LASTING_ARENA: int
CASTS_NOTHING: int
CASTS_SAFELY: int
ROUNDS_NUMBERS: int
RUNTIME_FUEL: int
RUNTIME_REGISTERS: int
RUNTIME_POLL: int
RUNTIME_FLUSHING: int
USE_READ: int
USE_REPLACE: int
USE_OVERWRITE: int
pool_run: object  # Capsules of C functions.
pool_park: object

def limit_memory(largest_block: int, /) -> None: ...
def run_first(programs: list[Program], values: tuple[Any, ...], /) -> list[Any] | None: ...
def layout_of(value: Any, /) -> tuple[tuple[int, ...], int] | None: ...
def before_fork() -> None: ...
def after_fork_in_parent() -> None: ...
def holding(
    storages: tuple[Storage, ...], uses: bytes, function: _Function[[Any], Any], argument: Any, /
) -> Any: ...

class Storage:
    value: Any  # Reading it brings the contents back from a device or a packing.
    packing: tuple[Any, Any] | None  # A layout and an array, if they hold the contents.
    mirror: Any  # Its memory on a device, or None.
    resident: Any  # The mirror, if that holds the contents.
    def __init__(self, value: Any, /) -> None: ...
    def put(self, value: Any, /) -> None: ...
    def put_mirror(self, mirror: Any, /) -> None: ...

class Program:
    def __init__(
        self,
        words: bytes,
        registers: bytes,
        signature: bytes,
        uses: bytes,
        storages: tuple[Storage, ...],
        host_steps: tuple[Any, ...],
        fail: _Function[[int, int, bytes], NoReturn],
        inputs: int,
        slots: int,
        arenas: int,
        /,
    ) -> None: ...
    def release(self) -> None: ...

class Callable:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def _shortcut(
        self,
        programs: list[Program],
        parameters: tuple[Any, ...],
        inputs: tuple[Any, ...],
        forms: bytes,
        returns: Any,
        /,
    ) -> None: ...

class Dispatcher:
    def __init__(
        self,
        general: _Function[..., Any],
        route: _Function[..., Any],
        array_type: type,
        settings: _Function[[], Any],
        /,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
