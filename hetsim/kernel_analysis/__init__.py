"""What a kernel does, found by compiling it and interpreting a sample of its work-groups."""
