"""The geometry of whole pages: upright copies, layout decisions, and tables that continue across pages."""
