"""The exact table model: each column's distribution given the observed values before it."""
