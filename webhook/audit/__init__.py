"""Findings for CI: the rules, and the reports that show them."""
