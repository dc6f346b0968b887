"""Each module is one family of operators. Its `cases(device, sweep)` yields `case.Case`s.

With `sweep`, it yields many sizes between and beyond the usual ones, to show cliffs.
"""
