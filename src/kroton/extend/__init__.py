"""What a user or a door builds on, beyond the public API. `docs/architecture.md` lists the modules
that may be imported. The others implement `kt.Op`.
"""
