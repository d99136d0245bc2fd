"""Answers questions about requests. Start at `answers.answer`, which takes a `Dataset` and a question."""
