"""The subcommands of `ngi-jax`."""
