"""How the work-groups of concurrent kernels share a GPU's SMs."""
