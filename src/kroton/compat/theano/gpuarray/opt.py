"""The tools with which a GPU kernel was put in the place of an operation."""

from ..sandbox._device import KernelTool

gpu_optimizer, gpu_optimizer2 = KernelTool("gpu_optimizer"), KernelTool("gpu_optimizer2")
register_opt, register_opt2 = KernelTool("register_opt"), KernelTool("register_opt2")
op_lifter, gpu_seqopt = KernelTool("op_lifter"), KernelTool("gpu_seqopt")
