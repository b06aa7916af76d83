"""A plan as instructions, in one form that every target runs."""
