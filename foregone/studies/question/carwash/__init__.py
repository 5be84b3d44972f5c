"""The car-wash paper's method: its sites, its strata and its statistics."""
