"""Types, sizes, variables, operations, and the ways to walk and rebuild a graph."""
