"""The columns that say which experiment a row is."""

from collections.abc import Sequence

from fms_perf.errors import UsageError
from fms_perf.quantities.numbers import Value
from fms_perf.tables import columns
from fms_perf.tables.table import Table, looks_numeric

Key = tuple[Value, ...]


def of(table: Table, key: Sequence[str]) -> list[Key]:
    """Each row's values in the key's columns."""
    return list(zip(*map(table.settings, key), strict=True)) if key else [()] * len(table)


def settings(before: Table, after: Table) -> list[str]:
    """The columns, of either table, that describe an experiment instead of its result."""
    measured, own = {*before.metrics, *after.metrics}, {*before.own_keys, *after.own_keys}
    return [
        name
        for name in before.labels | after.labels
        if name in own
        or not (name in measured or _is_aside(name, before, after) or _looks_measured(name, before, after))
    ]


def not_understood(before: Table, after: Table, key: Sequence[str]) -> list[str]:
    """Columns of numbers, in both tables, that are not known to be settings and could be results."""
    known = {*key, *before.metrics, *after.metrics, *before.own_keys, *after.own_keys}
    return [
        name
        for name in before.labels
        if name in after.labels
        and not (name in known or columns.is_setting(name) or _is_aside(name, before, after))
        and any(looks_numeric(cell) for table in (before, after) for cell in set(table.cells[name]))
    ]


def _is_aside(name: str, before: Table, after: Table) -> bool:
    """Whether it says when or where a run was made, or only repeats what other columns say."""
    tables = [table for table in (before, after) if name in table.labels]
    if columns.is_incidental(name) or any(table.is_derived(name) for table in tables):
        return True
    return len(tables) == 2 and all(table.holds_timestamps(name) for table in tables)


def _looks_measured(name: str, before: Table, after: Table) -> bool:
    """Fractions that seldom occur in both tables are a result that we do not know, such as an accuracy."""
    old, new = set(before.settings(name)), set(after.settings(name))
    fractions = any(isinstance(value, float) for value in old | new)
    return fractions and len(old & new) < min(len(old), len(new)) / 2


def infer(before: Table, after: Table) -> list[str]:
    """The usual columns, then those that are needed to tell rows apart, then any others that cost no match."""
    key = [name for name in columns.IDENTITY if name in before.labels and name in after.labels]
    key += [
        name
        for name in before.own_keys
        if name in after.own_keys and name not in key and any(len(set(t.cells[name])) > 1 for t in (before, after))
    ]
    others = [name for name in settings(before, after) if name not in key]
    if not key and not others:  # the only text may be in a column such as `run`
        others = [name for name in before.labels if name in after.labels and isinstance(before.settings(name)[0], str)]
        others = [name for name in others if name not in before.metrics and name not in columns.STATUS][:1]
    upstream = columns.IDENTITY[0] in key
    key += _separating(before, after, key, others)
    varying = [name for name in others if name not in key and len(set(before.settings(name))) > 1]
    if varying and not upstream:
        matches = _matches(before, after, key)
        for name in varying:
            key += [name] if _matches(before, after, [*key, name]) >= max(1, matches) else []
    # One row a side needs no key, but a name that both give says which row it is.
    return key or [name for name in others if _preference(name, before, after) == (False, True, False)][:1]


def chosen(before: Table, after: Table, labels: Sequence[str]) -> list[str]:
    """The key that the user names. Rows that share it must be repeats of one experiment."""
    written = {label.casefold(): name for table in (after, before) for name, label in table.labels.items()}
    meant = {label: written.get(label.casefold(), columns.canonical(label)) for label in labels}
    key = list(dict.fromkeys(meant.values()))
    for label in labels:
        for table in before, after:
            if meant[label] not in table.labels:
                known = ", ".join(table.labels.values())
                raise UsageError(f"--key: {table.name} has no column {label!r}. Its columns are {known}.")
    others = [name for name in settings(before, after) if name not in key]
    if needed := _separating(before, after, key, others):
        table = max(before, after, key=lambda table: len(table) - len(set(of(table, key))))
        names = ", ".join((after.labels | before.labels)[name] for name in needed)
        raise UsageError(
            f"{table.name} has {len(table) - len(set(of(table, key))):,} rows whose key is a duplicate of another's, "
            f"but which are not repeats: they differ in {names}. Add that to --key."
        )
    return key


def _separating(before: Table, after: Table, key: list[str], others: list[str]) -> list[str]:
    """Few columns that, added to the key, tell apart all rows that can be told apart."""

    def distinct(names: list[str]) -> int:
        return sum(len(set(of(table, names))) for table in (before, after))

    added: list[str] = []
    count = distinct(key)
    # Those that both tables spell alike come first, and text before numbers, which often follow from it.
    for name in (
        sorted(others, key=lambda name: _preference(name, before, after)) if count < len(before) + len(after) else ()
    ):
        if count < len(before) + len(after) and (more := distinct([*key, *added, name])) > count:
            added.append(name)
            count = more
    return added


def _preference(name: str, before: Table, after: Table) -> tuple[bool, bool, bool]:
    old, new = set(before.settings(name)), set(after.settings(name))
    return not old & new, name not in columns.IDENTITY, not any(isinstance(value, str) and value for value in old)


def _matches(before: Table, after: Table, key: list[str]) -> int:
    return len(set(of(before, key)).intersection(of(after, key)))
