"""From a user's graph to a frozen one: sizes, merging, folding and the optimising rules."""
