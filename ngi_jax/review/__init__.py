"""The correction loop: the review page, the corrections file that it saves, and merging."""
