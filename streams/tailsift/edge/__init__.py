"""From a rule to a stopped request. Import each module on its own, for some are slow to load."""

import logging

# Under the worker's logger, so that one handler serves both.
log = logging.getLogger("tailsift.worker.edge")
