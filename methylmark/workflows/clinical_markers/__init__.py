"""Clinical and microbiome markers: from one spreadsheet to selected predictors, classifiers and nomograms."""
