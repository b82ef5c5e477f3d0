"""The baseline candidates. They run in a separate environment, and do not import the toolkit."""
