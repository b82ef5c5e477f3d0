"""The language model that a command uses for one image."""

# A path; several paths to mix with equal weights; "none" for no LM; or None for the default LM.
type LmChoice = str | tuple[str, ...] | None


def list_lm_paths(lm: LmChoice) -> tuple[str, ...]:
    """Returns the files that `lm` consists of."""
    if isinstance(lm, tuple):
        return lm
    return () if lm is None or lm.lower() == "none" else (lm,)
