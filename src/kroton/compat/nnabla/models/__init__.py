"""The names of Sony's pretrained models, which kroton does not provide."""
