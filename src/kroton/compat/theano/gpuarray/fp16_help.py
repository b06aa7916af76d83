"""The tools with which a GPU kernel read and wrote float16."""

from ..sandbox._device import KernelTool

load_w, write_w, work_dtype = map(KernelTool, ("load_w", "write_w", "work_dtype"))
