"""The helpers that backward functions are written with."""
