"""The subcommands of `register-jax`."""
