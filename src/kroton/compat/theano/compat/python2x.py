"""What Theano 0.6 supplied to Pythons that lacked it."""

from builtins import all, any
from collections import Counter, OrderedDict, defaultdict, deque
from functools import partial
from itertools import combinations, product

from . import DefaultOrderedDict, DictMixin
