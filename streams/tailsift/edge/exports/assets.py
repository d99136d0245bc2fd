"""The rules' guard for assets, taken apart for the targets that cannot read it as it is.

It says that a path has an asset's ending, and no `#` or `;`, whether plain or escaped. A server drops what
follows one of those, so `/page;.js` is a page.
"""

import re

from tailsift.edge.clauses import Clause

CUTS = Clause("path", "regex", ("(?i)#|;|%23|%3b",))
# Its group repeats for each escape. One that repeated for each character would use up PCRE's stack.
UNCUT = r"(?i)^[^#;%]*(%([^23#;%]|2[^3#;%]|3[^b#;%])[^#;%]*)*"
_FORMS = (UNCUT, r"(?i)^([^#;%]|%[^23]|%2[^3]|%3[^b])*")
_ENDINGS = re.compile(r"\\\.\([a-z0-9|]+\)\$")


def asset_endings(clause: Clause) -> str | None:
    """The expression for the endings, if the clause is that guard."""
    if (clause.field, clause.op, len(clause.values)) != ("path", "regex", 1):
        return None
    rests = (clause.values[0].removeprefix(form) for form in _FORMS if clause.values[0].startswith(form))
    return next(filter(_ENDINGS.fullmatch, rests), None)
