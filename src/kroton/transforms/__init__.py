"""From graphs to other graphs: derivatives, loops, branches and batching."""
