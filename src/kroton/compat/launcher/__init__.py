"""What `kroton run` adds to Python. Nothing here is public.

These modules are loaded as Python starts, without the rest of kroton and without NumPy, so that a
script can still set those up. That is why they import names from one another, and never modules:
`from kroton.compat.launcher import shims` would import `kroton` too.
"""
