"""What the matrix formats share: telling values from other columns, and features from samples."""
