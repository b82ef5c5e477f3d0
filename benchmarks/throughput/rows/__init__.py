"""The benchmark rows. Each row function measures its candidates and yields `report.Result`s."""
