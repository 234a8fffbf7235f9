"""From tables to arrays: columns, categories, gaps, formulas, smooths and groups."""
