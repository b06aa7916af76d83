"""Names that older programs use."""
