from theano_dialect import _theano_dialect  # noqa: F401
