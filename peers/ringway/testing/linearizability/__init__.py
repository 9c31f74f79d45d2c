"""The checkers of consistent buckets and of locks, which excuse nothing.

`search` decides whether any history is linearizable. For buckets, `recorder` makes the calls, which
`calls` describes; `model` says how a bucket behaves, `evidence` narrows the search, and `watches`
judges watchers. `exclusion` checks locks themselves.
"""

from ringway.testing.linearizability.exclusion import Exclusion
from ringway.testing.linearizability.recorder import Linearizability
from ringway.testing.linearizability.search import Operation, SequentialModel, check_linearizable

__all__ = ["Exclusion", "Linearizability", "Operation", "SequentialModel", "check_linearizable"]
