"""Small utilities that came with Theano."""

from . import frozendict, ordered_set, safe_asarray, strutil
