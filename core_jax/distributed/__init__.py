"""Coordination between devices and hosts."""
