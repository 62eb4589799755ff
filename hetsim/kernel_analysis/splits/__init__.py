"""Checks that a workload gives the same result when it is split into parts.

In this package, a row is one value of the parameter that the workload is split along: one element
of a one-dimensional buffer, or one row or plane of a larger one. A part owns a range of rows, and
also holds a halo of its neighbours' rows.
"""
