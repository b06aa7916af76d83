"""What a user or a door builds on to add operations: `Op`, its thunks and its C code."""
