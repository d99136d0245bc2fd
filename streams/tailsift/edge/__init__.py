"""From a rule to a stopped request. Import each module on its own, for some are slow to load.

rulebook     which rules are in force, and a file as their source
clauses      a rule's conditions, checked and in one form, and what matches them
challenge    the challenge page and its cookie
exports/     rules in the languages of nginx, HAProxy, Anubis and Cloudflare
decisions    rules on addresses, for CrowdSec's bouncers
checking/    the inline check
"""

import logging

# Under the worker's logger, so that one handler serves both.
log = logging.getLogger("tailsift.worker.edge")
