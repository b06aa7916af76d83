"""`kroton run --py2`: Python 2 sources, translated as they are imported."""
