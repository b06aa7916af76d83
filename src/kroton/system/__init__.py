"""What kroton asks of the machine: files, cores and memory, and optional packages."""
