"""From a clinical table and microbial abundances to numeric features."""
