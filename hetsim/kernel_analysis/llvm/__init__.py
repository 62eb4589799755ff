"""Compiling a kernel to LLVM IR, and analysing that without running it."""
