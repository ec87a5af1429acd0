"""Prints figures, ratios and verdicts."""

from collections import Counter

_targets = {}
"""By row, each target's verdict and its line."""


def begin(row, description):
    print(f"\n{row}: {description}", flush=True)
    _targets[row] = []


def figures(unit, taken):
    for name, value in taken.items():
        print(f"  {name:<34}{_number(value):>10} {unit}", flush=True)


def ratio(taken, peer, *, of="crenel", what="", **bound):
    """`bound` is `at_most` or `at_least`, or absent if the ratio has no target."""
    if of in taken and peer in taken:
        target(f"{of} / {peer} {what}", taken[of] / taken[peer], "x", **bound)
    elif bound:
        _keep("not measured", f"  {f'{of} / {peer} {what}':<50} not measured")


def target(label, value, unit, *, at_most=None, at_least=None):
    line = f"  {label:<34}{_number(value):>10} {unit:<5}"
    if at_most is not None or at_least is not None:
        met = value >= at_least if at_most is None else value <= at_most
        wanted = f"at least {at_least}" if at_most is None else f"at most {at_most}"
        line += f" {'met' if met else 'MISSED'}: {wanted}"
        _keep("met" if met else "missed", line)
    print(line, flush=True)


def table(rows):
    """Each row has its figures by their columns' headings."""
    print(f"  {'':<30}", *(f"{heading:>18}" for heading in next(iter(rows.values()))))
    for name, row in rows.items():
        print(f"  {name:<30}", *(f"{_number(value):>18}" for value in row.values()))


def columns(by_heading):
    names = next(iter(by_heading.values()))
    table({name: {heading: it[name] for heading, it in by_heading.items()} for name in names})


def missing(name, install):
    print(f"  {name} is missing. To get it: {install}")


def summary():
    """Prints every target again in one table, if several rows ran, and counts the verdicts."""
    targets = [(row, *each) for row, kept in _targets.items() for each in kept]
    if len(_targets) > 1:
        print("", *(f"{row:<18}{line}" for row, _, line in targets), sep="\n")
    if counts := Counter(verdict for _, verdict, _ in targets):
        print("\ntargets:", ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))


def _keep(verdict, line):
    _targets[next(reversed(_targets))].append((verdict, line))


def _number(value):
    return f"{value:,.0f}" if value >= 20 or isinstance(value, int) else f"{value:.2f}"
