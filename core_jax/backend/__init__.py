"""Code that depends on the backend (CPU or accelerator): policy, kernels, compilation and process setup."""
