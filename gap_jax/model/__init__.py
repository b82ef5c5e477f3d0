"""The pointer network: its modules, training objective and decoding."""
