"""Making a loaded network fast for one precision. Its results change by rounding alone."""
