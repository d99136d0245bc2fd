"""What `watch` and a worker share: HTTP, health, metrics, logs and alerts."""

import logging

# Not `__name__`: Faust logs its own chatter under the module that subclasses it.
log = logging.getLogger("tailsift.worker")
