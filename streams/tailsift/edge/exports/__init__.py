"""Rules in the languages of blockers. Each target's module has a `write`, which gives a whole file.

A rule's values were chosen by attackers, so every character that could mean something to the target is
escaped. A rule that a target cannot express is left out, and never made wider.

patterns     values and regular expressions as patterns that PCRE, RE2 and Rust read alike
literals     a regular expression as plain texts, for a target that has none
networks     a network as a pattern, for a target that has addresses only as text
installing   replaces the exported file, and has the server check and reload it
"""
