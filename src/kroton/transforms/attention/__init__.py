"""Attention as a primitive. It lives here because its expansion is a loop."""
