"""`hetsim interfere`: whether kernels that share a GPU overlap, and what that costs each of them.

The function itself is in `study`, and what it returns is in `results`. `entries` reads its inputs
and `kernels` prices them. `together` simulates them on one GPU, and `predict` turns the simulations
into an answer. `measure` and `measured` do the same from real runs, and `evaluate` scores
classifiers that predict overlap without simulating.
"""
