"""What kernels are built from: explicit vectors, double-double, prefetching and the compile policy."""
