"""The writers of `ngi-jax read`, one for each kind of output."""
