"""The one judge: a turn goes in, and its findings come out.

A night's wire, the replay, the cross-check and conformance differ only in how much they know of a turn. `checks` needs
one reply, and `contrast` a second sample. `comparison` needs two readings of the same tokens, and lets no difference
pass. All of them take a wrong reply's name from `replies`, so more evidence sharpens a finding and never renames it.
"""
