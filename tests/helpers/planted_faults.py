"""Faults that both the verifier and the fuzzer must catch."""

from unittest import mock

from kroton.compiler.plan import memory


def early_reuse():
    sound = memory.share_blocks

    def without_last_use(intervals, estimate):
        return sound([i._replace(last=max(i.first, i.last - 1)) for i in intervals], estimate)

    return mock.patch.object(memory, "share_blocks", without_last_use)
