# A policy for Anubis 1.27 that enforces what `tailsift export anubis` wrote, and allows everything else.
# Put no rule that allows everything after the import: Anubis would stop there, and challenge nobody.

bots:
  - import: /etc/anubis/tailsift.yaml

thresholds:
  - name: suspected
    expression: weight > 0
    action: CHALLENGE
    # Keep this no lower than Anubis's DIFFICULTY, by which it judges a solution that no longer has weight.
    challenge: {algorithm: fast, difficulty: 4}

# The default, 200, looks like a page in the log.
status_codes: {CHALLENGE: 429, DENY: 403}

# On disk, a challenge that is being solved survives the restart that loads new rules.
store:
  backend: bbolt
  parameters: {path: /var/lib/anubis/store.bdb}
