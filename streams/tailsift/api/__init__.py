"""What `import tailsift` offers. `rules` and `middleware` load neither Polars nor numba."""
