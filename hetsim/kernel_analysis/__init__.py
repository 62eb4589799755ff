"""Finds what a kernel does, by compiling it and interpreting a sample of its work-groups.

`llvm` compiles the source and analyses it statically. `simt` interprets work-groups. `sampler`
turns one launch into features, and `extraction` chooses the launches and the data to sample.
`splits` uses the same interpreter to check that splitting a workload keeps its result.
"""
