"""Differential and algebraic equations, solved by loops that can be differentiated."""

from kroton.transforms.solvers.implicit import find_root, fixed_point
from kroton.transforms.solvers.ode import odeint

__all__ = ["find_root", "fixed_point", "odeint"]
