"""From a user's graph to a program: rewriting, planning, lowering, and a view of each level."""
