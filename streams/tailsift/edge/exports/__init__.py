"""Rules in the languages of blockers. Each target's module has a `write`, which gives a whole file.

A rule's values were chosen by attackers, so every character that could mean something to the target is
escaped. A rule that a target cannot express is left out, and never made wider.
"""
