"""The rules' guard for assets, taken apart for the targets that cannot read it as it is.

It says that a path has an asset's ending, and no `#` or `;`, whether plain or escaped. A server drops what
follows one of those, so `/page;.js` is a page.
"""

import re

from tailsift.edge.clauses import Clause
from tailsift.engine.terms.paths import UNCUT

CUTS = Clause("path", "regex", ("(?i)#|;|%23|%3b",))
_ENDINGS = re.compile(r"\\\.\([a-z0-9|]+\)\$")


def asset_endings(clause: Clause) -> str | None:
    """The expression for the endings, if the clause is that guard."""
    if (clause.field, clause.op, len(clause.values)) != ("path", "regex", 1):
        return None
    rest = clause.values[0].removeprefix(UNCUT)
    return rest if clause.values[0].startswith(UNCUT) and _ENDINGS.fullmatch(rest) else None
