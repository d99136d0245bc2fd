"""`tailsift watch`: the engine on live log files, for a site with no Kafka."""
