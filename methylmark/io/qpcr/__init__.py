"""MethyLight qPCR: wells from an instrument's export, and their methylation."""
