"""One module a family, each with `on_gpu(bench)` and `on_cpu(bench)`."""
