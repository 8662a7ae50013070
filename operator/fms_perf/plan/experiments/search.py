"""Searches of a list and of a set. They ask about candidates, and know nothing of how an answer is measured."""

from collections.abc import Callable, Sequence

from fms_perf.result.bisection import Answer

Names = Sequence[str]


def narrow(last: int, ask: Callable[[int], Answer]) -> tuple[int, int]:
    """The last good and first bad of the positions from 0 (good) to `last` (bad). Any between them gave no answer."""
    good, bad = 0, last
    passed: set[int] = set()
    while left := [position for position in range(good + 1, bad) if position not in passed]:
        tried = [good, bad, *(position for position in passed if good < position < bad)]
        # Several broken candidates are likely part of a broken range, so the next is chosen far from them.
        position = left[len(left) // 2] if len(tried) < 4 else max(left, key=lambda p: min(abs(p - t) for t in tried))
        answer = ask(position)
        if answer == "good":
            good = position
        elif answer == "bad":
            bad = position
        else:
            passed.add(position)
    return good, bad


class SetSearch:
    """Finds the fewest changes, such as packages or settings, that are answered with `bad` when they are applied."""

    def __init__(self, ask: Callable[[Names], Answer], refused: Callable[[Names], Names]) -> None:
        """`refused` gives those of a broken set that the installer's message blames, if it does."""
        self._ask, self._refused = ask, refused
        self.set_aside: list[str] = []
        """Those that cannot be applied, or with which nothing runs."""

    def within(self, names: Names) -> list[str] | None:
        """None if these are not shown to be bad. Those named first are tried first."""
        while pool := [name for name in names if name not in self.set_aside]:
            whole = self._ask(pool)
            if whole == "bad":
                return self._needed(pool, [])
            if whole != "broken":
                break
            if refused := self._refused(pool):
                self.set_aside += refused
                continue
            # What breaks it is found like a culprit, and the search may well meet the culprit first.
            good, bad = narrow(len(pool), lambda count: self._bad_or_broken(pool[:count]))
            if self._ask(pool[:bad]) == "bad":
                return self._needed(pool[:good], pool[good:bad])
            self.set_aside.append(pool[bad - 1])
        return None

    def _bad_or_broken(self, names: Names) -> Answer:
        answer = self._ask(names)
        return "bad" if answer == "broken" else answer

    def _needed(self, earlier: list[str], needed: list[str]) -> list[str]:
        """The fewest of two lists that are bad together.

        The shortest start of `earlier` that is still bad ends with one that is needed. That one moves to `needed`,
        and what came after it is dropped, until `needed` is bad alone.
        """
        while earlier and not (needed and self._ask(needed) == "bad"):
            good, bad = self._shortest_prefix(earlier, needed)
            earlier, needed = earlier[:good], earlier[good:bad] + needed
        # Where a step had no answer, several moved at once, and not all of them need be guilty.
        for name in needed if len(needed) > 1 else ():
            if self._ask([name]) == "bad":
                return [name]
        for name in list(needed):
            if len(needed) > 2 and self._ask(rest := [other for other in needed if other != name]) == "bad":
                needed = rest
        return needed

    def _shortest_prefix(self, names: list[str], beside: list[str]) -> tuple[int, int]:
        return narrow(len(names), lambda count: self._ask(names[:count] + beside))
