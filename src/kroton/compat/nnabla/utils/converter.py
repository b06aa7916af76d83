"""NNabla's test helpers import this module. Its conversions to other formats are not provided."""
