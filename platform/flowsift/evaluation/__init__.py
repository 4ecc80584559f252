"""Metrics, baselines, the audit, explanations and the report."""
