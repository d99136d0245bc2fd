"""What `watch` and a worker share. Import each module on its own, because some are slow to load.

listeners        ports, with the limits on their connections, and the HTTP server
endpoints        starts the probes, the console, the inline check and the decisions API
compiling        compiles the review's kernels before there is an attack
health           the probes and the watchdog
metrics          the Prometheus metrics
alerts           which incidents raise an alert, and its delivery
chat_messages    alerts as Slack, Discord and Mattermost take them
log_clocks       puts rules on this machine's clock, when a live log's is off
silences         ends the incidents of a site whose log has gone silent
log_output       the log on standard error
signals          a clean stop at SIGTERM or Ctrl-C
crawler_ranges   downloads the search engines' addresses
operating/       the status, corrections and SIGHUP
watch/           `tailsift watch`
"""

import logging

# Not `__name__`, because Faust logs its own messages under the name of the module that subclasses it.
log = logging.getLogger("tailsift.worker")
