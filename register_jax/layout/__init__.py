"""Finds the rows and columns of a page, and the columns that the pages of a volume share."""
