"""Vendors' descriptions of operators, in and out."""
