"""Corpora that users download themselves: IAM and RIMES, which are licensed, and the open Copiste."""
