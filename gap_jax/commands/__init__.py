"""The subcommands of `gap-jax`."""
