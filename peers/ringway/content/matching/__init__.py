"""Data structures for many selectors at once.

An `index` finds the selectors that match an event, and a `cover` finds the few selectors that cover
all the others. Both are built on a `trie` of subjects and equalities, whose nodes keep ranges in a
`kd_tree`.
"""
