"""Tools whose interface NNabla did not promise to keep."""
