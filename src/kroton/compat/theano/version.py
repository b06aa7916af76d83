"""The release of Theano whose interface this is."""

version = short_version = full_version = "1.0.5"
release = True
