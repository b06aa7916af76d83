"""The helpers that Theano offered for its users' tests."""
