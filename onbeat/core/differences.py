"""What changed between two texts."""

import difflib

from onbeat.core.allowance import check_allowance


def difference(old: str, new: str, old_name: str, new_name: str) -> str:
    before, after = old.splitlines(), new.splitlines()
    check_allowance(8 * len(before) * len(after))
    return "\n".join(difflib.unified_diff(before, after, old_name, new_name, lineterm=""))
