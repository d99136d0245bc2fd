"""Kafka in and out: the only package that imports Faust and the Kafka clients.

shipping, worker, history, warming   what the commands run; import each on its own, for Faust is slow to load
app, driver                          the Faust app, and what makes it deliver whole fetches
scoring, lanes, checkpoints          a worker's partitions, one partition's engine, and how that is saved
merge/                               brings each site's requests together, where the topic has them apart
alerts, memory                       follows the incidents topic; holds a worker to its memory limit
rules, endpoints                     the rules topic as a source, and the worker's check and decisions API
polling, fetches, publisher, results  reading and writing
clients, admin, topics               connections and administration
"""
