"""Linearizability by its definition, and a bucket's rules written plainly, with no short cuts."""

from ringway import Changed, LockLost


def has_order(step, state, operations):
    known = [each for each in operations if each.is_known]
    return not known or any(
        has_order(step, after, [each for each in operations if each is not first])
        for first in operations
        if all(first.called <= other.returned for other in known)
        for after in step(state, first)
    )


def bucket_has_order(operations, highest_revision):
    def step(state, operation):
        revision, entries, fences = state
        call, output, known = operation.input, operation.output, operation.is_known
        if call.token:
            if call.token.fence < fences.get(call.token.lock, 0):
                return [state] * isinstance(output, LockLost)
            fences = fences | {call.token.lock: call.token.fence}
        unchanged = [(revision, entries, fences)]
        actual = {key: entries[key][2] if key in entries else 0 for key in call.conditions}
        if isinstance(output, LockLost):
            return []
        if isinstance(output, Changed):
            return unchanged * (
                actual[output.key] == output.revision != call.conditions[output.key]
            )
        if actual != call.conditions:
            return unchanged * (not known)
        if call.method in ("get", "list"):
            matches = str.__eq__ if call.method == "get" else str.startswith
            found = tuple(entries[key] for key in sorted(entries) if matches(key, call.key))
            return unchanged * (not known or output == found)
        changes = {k: v for k, v in call.changes.items() if v is not None or k in entries}
        if call.method == "add":
            text = entries[call.key][1] if call.key in entries else b"0"
            if not text.isdigit():
                return unchanged * (not known)
            changes = {call.key: b"%d" % (int(text) + call.amount)}
            if known and output != int(text) + call.amount:
                return []
        if known and call.method == "delete" and output != bool(changes):
            return []
        is_told = known and call.method in ("put", "commit")
        if not changes:
            if is_told and revision == 0:
                return [(output, entries, fences)]
            return unchanged * (not is_told or output == revision)
        kept = {key: entry for key, entry in entries.items() if key not in changes}
        return [
            (new, kept | {k: (k, v, new) for k, v in changes.items() if v is not None}, fences)
            for new in ([output] if is_told else range(highest_revision + 1))
            if new > revision
        ]

    return has_order(step, (0, {}, {}), operations)
