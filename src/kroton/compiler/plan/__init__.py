"""From a frozen graph to a plan: fusion, layouts, scheduling and memory."""
