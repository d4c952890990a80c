"""From records to claims: statistics, figures and the report. Nothing here imports JAX."""
