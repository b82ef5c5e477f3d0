"""Support for the commands of both model packages."""
