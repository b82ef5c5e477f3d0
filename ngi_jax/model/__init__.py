"""Traced code: the WAN network, its training loss and its beam search."""
