"""Serve the drop-in."""

import kroton.compat

kroton.compat.install()
