"""Tools for looking into graphs and checking their derivatives."""

from kroton.debug.drawing import Picture, draw
from kroton.debug.gradient_check import check_grad
from kroton.debug.printing import debugprint, pprint
from kroton.debug.watch import Print

__all__ = ["Picture", "Print", "check_grad", "debugprint", "draw", "pprint"]
