"""Names that were on their way into `theano.sparse`."""
