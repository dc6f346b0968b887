"""Answers "plugin not found": what is installed, and which nodes of a model each engine finds."""
