"""Checks that text boxes lie on the text of their image, and corrects them."""
