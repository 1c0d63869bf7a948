"""offramp's benchmark. tools/bench/run.sh starts it, and docs/performance.md has the method."""


class BenchError(Exception):
    """A measurement could not be made, or a contender's output is wrong."""
