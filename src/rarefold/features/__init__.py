"""Feature engineering: from an imputed table to the numeric matrix that a classifier takes."""
