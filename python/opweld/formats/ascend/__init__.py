"""The host side of a CANN custom operator, and msopgen's JSON."""
