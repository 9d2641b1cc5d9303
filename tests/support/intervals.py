def union(intervals):
    """The time that at least one (start, end) covers, worked out the plain way."""
    total, reached = 0, float("-inf")
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
