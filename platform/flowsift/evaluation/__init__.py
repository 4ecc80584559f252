"""Scores, the XGBoost peer and the audit."""
