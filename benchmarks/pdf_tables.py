"""Converts the PDF datasets of the table benchmarks. See `gap_jax.data.pdf_tables`."""

from gap_jax.data.pdf_tables import main

if __name__ == "__main__":
    main()
